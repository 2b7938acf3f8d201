// SHOW, DESCRIBE and information_schema, with those of their columns that say what a database holds.
import {
  type Cluster,
  type Database,
  databaseNamed,
  familyNamed,
  numberColumn,
  type Result,
  tableName,
  textColumn,
} from './store.ts';
import { fail, type Tokens } from './tokens.ts';
import { type Column, typeName, type Value } from './values.ts';

function listing(names: string[], rows: Value[][]): Result {
  const columns = names.map((name) => (['ntables', 'length'].includes(name) ? numberColumn(name) : textColumn(name)));
  return { columns, rows, places: 3 };
}

function databases(cluster: Cluster, isOld: boolean): Result {
  const keep = (days: number): string => (isOld ? `${days}` : `${days}d,${days}d,${days}d`);
  return listing(
    ['name', 'ntables', 'keep', 'precision'],
    Array.from(cluster.values(), (one) => [one.name, BigInt(one.children.size), keep(one.keepDays), one.precision]),
  );
}

const superTables = ({ name, families }: Database): Value[][] =>
  [...families.values()].filter(({ tags }) => tags.length > 0).map((family) => [family.name, name]);

const otherTables = ({ name, children }: Database): Value[][] =>
  Array.from(children.values(), ({ name: table, family }) =>
    family.tags.length > 0 ? [table, family.name, name, 'CHILD_TABLE'] : [table, null, name, 'NORMAL_TABLE'],
  );

export function systemTable(cluster: Cluster, name: string): Result {
  const all = [...cluster.values()];
  if (name === 'ins_databases') return databases(cluster, false);
  if (name === 'ins_stables') return listing(['stable_name', 'db_name'], all.flatMap(superTables));
  if (name === 'ins_tables') return listing(['table_name', 'stable_name', 'db_name', 'type'], all.flatMap(otherTables));
  return fail(0x2603, 'Table does not exist');
}

export function show(tokens: Tokens, cluster: Cluster, isOld: boolean): Result {
  if (tokens.accept('databases')) {
    return isOld
      ? databases(cluster, true)
      : listing(
          ['name'],
          ['information_schema', ...cluster.keys()].map((name) => [name]),
        );
  }
  const database = databaseNamed(cluster, tokens.name());
  tokens.expect('.');
  if (tokens.accept('stables'))
    return listing(
      [isOld ? 'name' : 'stable_name'],
      superTables(database).map(([name = '']) => [name]),
    );
  tokens.expect('tables');
  const rows = otherTables(database).map(([table = '', parent]) => (isOld ? [table, parent ?? ''] : [table]));
  return listing(isOld ? ['table_name', 'stable_name'] : ['table_name'], rows);
}

export function describe(tokens: Tokens, cluster: Cluster, isOld: boolean): Result {
  const { columns, tags } = familyNamed(...tableName(tokens, cluster));
  const row = (column: Column, note: string): Value[] => {
    const type = isOld ? column.type.replace('VARCHAR', 'BINARY') : typeName(column);
    return [column.name, type, BigInt(column.length), note];
  };
  return listing(
    ['field', 'type', 'length', 'note'],
    [
      ...columns.map((column) => row(column, column.isKey ? 'COMPOSITE KEY' : '')),
      ...tags.map((tag) => row(tag, 'TAG')),
    ],
  );
}
