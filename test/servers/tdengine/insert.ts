import { usingClause } from './define.ts';
import { type Child, type Cluster, familyNamed, placeNamed, tableName } from './store.ts';
import { fail, type Tokens } from './tokens.ts';
import { type Column, nowIn, toValue, type Value } from './values.ts';

export function keyOf({ family }: Child, row: (Value | undefined)[]): string {
  return family.columns[1]?.isKey ? `${row[0]} ${row[1]}` : `${row[0]}`;
}

/** The whole statement is read before any of it is written. A second write of a point replaces the columns it names. */
export function insert(tokens: Tokens, cluster: Cluster): number {
  const writes: [Child, (Value | undefined)[]][] = [];
  tokens.expect('into');
  do {
    const [database, name] = tableName(tokens, cluster);
    const made = tokens.accept('using') ? usingClause(tokens, cluster, database, name)() : undefined;
    const { columns } = familyNamed(database, name);
    const child =
      made ?? database.children.get(name) ?? fail(0x0216, 'tbname column should be given for a super table');
    const places = tokens.sees('(') ? tokens.list(() => placeNamed(columns, tokens.name())) : [...columns.keys()];
    if (new Set(places).size < places.length) fail(0x0216, 'duplicated column name');
    const perDay = 86_400n * 10n ** BigInt(database.places);
    const [oldest, latest] = [nowIn(database.places) - BigInt(database.keepDays) * perDay, 365_243n * perDay];
    tokens.expect('values');
    do {
      const given = tokens.list(() => tokens.take());
      if (given.length !== places.length) fail(0x2640, 'Illegal number of columns');
      const row: (Value | undefined)[] = [];
      for (const [index, token] of given.entries()) {
        const place = places[index] as number;
        row[place] = toValue(token, columns[place] as Column, database.places);
      }
      const [time = null, key = null] = row;
      if (time === null || (columns[1]?.isKey && key === null)) fail(0x0216, 'Primary key column should not be null');
      if ((time as bigint) < oldest || (time as bigint) > latest) fail(0x060b, 'Timestamp data out of range');
      writes.push([child, row]);
    } while (tokens.sees('('));
  } while (!tokens.isOver);
  tokens.finish();
  for (const [child, row] of writes) {
    const old = child.rows.get(keyOf(child, row));
    const merged = child.family.columns.map((_, place) =>
      row[place] === undefined ? (old?.[place] ?? null) : row[place],
    );
    child.rows.set(keyOf(child, row), merged);
  }
  return writes.length;
}
