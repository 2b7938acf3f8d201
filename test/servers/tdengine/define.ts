// CREATE, ALTER and DROP.
import {
  addChild,
  type Child,
  type Cluster,
  type Database,
  databaseNamed,
  type Family,
  familyNamed,
  placeNamed,
  tableName,
} from './store.ts';
import { fail, type Tokens } from './tokens.ts';
import { type Column, FIXED_LENGTHS, toValue, type Value } from './values.ts';

const PLACES: Record<string, number> = { ms: 3, us: 6, ns: 9 };

function column(tokens: Tokens): Column {
  const name = tokens.name();
  const type = tokens
    .take()
    .text.toUpperCase()
    .replace(/^BINARY$/, 'VARCHAR');
  const isSized = ['VARCHAR', 'NCHAR', 'VARBINARY', 'GEOMETRY', 'DECIMAL'].includes(type);
  const [length = 0, scale = 0] = isSized
    ? tokens.list(() => tokens.integer())
    : [FIXED_LENGTHS[type] ?? tokens.syntaxError()];
  const suffix = type.endsWith('INT') && tokens.accept('unsigned') ? ' UNSIGNED' : '';
  const isKey = tokens.accept('primary', 'key');
  if (length < 1 || (type === 'DECIMAL' && (length > 38 || scale > length))) fail(0x2642, 'Invalid column length');
  if (type === 'DECIMAL') return { name, type, length: length > 18 ? 16 : 8, digits: [length, scale], isKey };
  return { name, type: type + suffix, length, isKey };
}

function checkShape({ columns, tags }: Pick<Family, 'columns' | 'tags'>): void {
  const all = [...columns, ...tags];
  const bytesOf = (list: Column[]): number =>
    list.reduce(
      (sum, { type, length }) =>
        sum + (type === 'BLOB' ? 0 : type === 'NCHAR' ? length * 4 + 2 : length + (type in FIXED_LENGTHS ? 0 : 2)),
      0,
    );
  if (columns[0]?.type !== 'TIMESTAMP') fail(0x2641, 'First column must be timestamp');
  if (columns.length < 2 || all.length > 4096 || tags.length > 128) fail(0x2640, 'Illegal number of columns');
  if (new Set(all.map(({ name }) => name)).size < all.length) fail(0x263c, 'Duplicated column names');
  if (bytesOf(columns) > 65_531) fail(0x263e, 'Row length exceeds max length 65531');
  if (bytesOf(tags) > 16_384) fail(0x263d, 'Tags length exceeds max length 16384');
  if (columns.some(({ type }) => type === 'JSON')) fail(0x2652, 'Only tag can be json type');
  if (tags.length > 1 && tags.some(({ type }) => type === 'JSON')) fail(0x2633, 'Only one tag if there is a json tag');
  if (tags.some(({ type }) => type === 'DECIMAL' || type === 'BLOB'))
    fail(0x2600, 'This type is not allowed for a tag');
  if (all.some(({ isKey, type }, place) => isKey && (place !== 1 || !/^(INT|BIGINT|VARCHAR)/.test(type)))) {
    fail(0x2671, 'Primary key must be the second column, and an int, bigint or varchar');
  }
}

/** Reads `stable [(names)] TAGS (values)`. It gives what makes the child table, or finds it. */
export function usingClause(tokens: Tokens, cluster: Cluster, database: Database, name: string): () => Child {
  const family = familyNamed(...tableName(tokens, cluster));
  if (family.tags.length === 0 || database.families.get(family.name) !== family) fail(0x2603, 'Invalid super table');
  const names = tokens.sees('(') ? tokens.list(() => tokens.name()) : family.tags.map((tag) => tag.name);
  tokens.expect('tags');
  const given = tokens.list(() => tokens.take());
  if (given.length !== names.length) fail(0x260c, 'Tags number not matched');
  const tags: Value[] = family.tags.map(() => null);
  for (const [index, token] of given.entries()) {
    const place = placeNamed(family.tags, names[index] as string);
    tags[place] = toValue(token, family.tags[place] as Column, database.places);
  }
  return () => {
    const found = database.children.get(name);
    if (found ? found.family !== family : database.families.has(name))
      fail(0x061b, 'Table already exists in other stables');
    return found ?? addChild(database, family, name, tags);
  };
}

function createDatabase(tokens: Tokens, cluster: Cluster): void {
  const mayExist = tokens.accept('if', 'not', 'exists');
  const name = tokens.name();
  let [precision, keepDays] = ['ms', 3650];
  while (!tokens.isOver) {
    if (tokens.accept('precision')) precision = tokens.take().text;
    else keepDays = tokens.accept('keep') ? tokens.integer() : tokens.syntaxError();
  }
  const places = PLACES[precision] ?? fail(0x2623, `Invalid option precision: ${precision}`);
  if (keepDays > (places === 9 ? 292 * 365 : 365_000)) fail(0x2622, 'Invalid option keep');
  if (!cluster.has(name))
    cluster.set(name, { name, precision, places, keepDays, families: new Map(), children: new Map() });
  else if (!mayExist) fail(0x0381, 'Database already exists');
}

export function create(tokens: Tokens, cluster: Cluster): void {
  if (tokens.accept('database')) createDatabase(tokens, cluster);
  else createTables(tokens, cluster);
}

function createTables(tokens: Tokens, cluster: Cluster): void {
  const isSuper = tokens.accept('stable');
  if (!isSuper) tokens.expect('table');
  const steps: (() => unknown)[] = [];
  do {
    const mayExist = tokens.accept('if', 'not', 'exists');
    const [database, name] = tableName(tokens, cluster);
    const exists = (): boolean => database.families.has(name) || database.children.has(name);
    steps.push(() => !mayExist && exists() && fail(0x0603, 'Table already exists'));
    if (!isSuper && tokens.accept('using')) {
      steps.push(usingClause(tokens, cluster, database, name));
      continue;
    }
    const columns = tokens.list(() => column(tokens));
    const tags = tokens.accept('tags') ? tokens.list(() => column(tokens)) : isSuper ? tokens.syntaxError() : [];
    const family: Family = { name, columns, tags, children: new Map() };
    checkShape(family);
    tokens.finish();
    steps.push(
      () =>
        exists() || (database.families.set(name, family) && tags.length === 0 && addChild(database, family, name, [])),
    );
  } while (!tokens.isOver);
  for (const step of steps) step();
}

export function alter(tokens: Tokens, cluster: Cluster): void {
  const isSuper = tokens.accept('stable');
  if (!isSuper) tokens.expect('table');
  const [database, name] = tableName(tokens, cluster);
  const family = familyNamed(database, name);
  const invalid = (): never => fail(0x2649, 'Invalid alter table statement');
  if (tokens.accept('set', 'tag')) {
    const child = database.children.get(name) ?? invalid();
    const place = placeNamed(family.tags, tokens.name());
    tokens.expect('=');
    const value = toValue(tokens.take(), family.tags[place] as Column, database.places);
    child.tags = family.tags.map((_, at) => (at === place ? value : (child.tags[at] ?? null)));
    return;
  }
  const isNew = tokens.accept('add');
  if (!isNew) tokens.expect('modify');
  const list = tokens.accept('tag') ? 'tags' : tokens.accept('column') ? 'columns' : tokens.syntaxError();
  if (family.name !== name || ((isSuper || list === 'tags') && family.tags.length === 0)) invalid();
  const changed = column(tokens);
  const place = isNew ? family[list].length : placeNamed(family[list], changed.name);
  const old = family[list][place];
  if (changed.isKey || old?.isKey || (old && (old.type !== changed.type || old.length >= changed.length))) {
    fail(0x264b, 'Only varchar, nchar, varbinary and geometry lengths can be modified, and only increased');
  }
  const columns = family[list].toSpliced(place, 1, changed);
  checkShape({ ...family, [list]: columns });
  family[list] = columns;
}

export function drop(tokens: Tokens, cluster: Cluster): void {
  if (tokens.accept('database')) {
    const mayLack = tokens.accept('if', 'exists');
    const name = tokens.name();
    cluster.delete(mayLack ? name : databaseNamed(cluster, name).name);
    return;
  }
  if (!tokens.accept('stable')) tokens.expect('table');
  const [database, name] = tableName(tokens, cluster);
  const family = familyNamed(database, name);
  for (const child of database.families.delete(name) ? [...family.children.keys()] : [name]) {
    family.children.delete(child);
    database.children.delete(child);
  }
}
