import type pg from 'pg';
import { FerryError } from '../../errors.ts';
import type { Template } from '../sql/parameters.ts';
import { type Column, toColumn } from './columns.ts';
import { quoteTable } from './query.ts';
import type { Transaction } from './session.ts';
import type { PostgresSettings } from './settings.ts';

/** What the server says of the job's table or query. */
export interface Catalog {
  identity: Record<string, string>;
  template: Template;
  parameterTypes: string[];
  columns: Column[];
  /** Changes when a column's name or type does. */
  signature: string;
  cursor: Column | undefined;
  /** The cursor takes its values from a sequence of its own. */
  serial: boolean;
  key: Column[];
}

interface Table {
  schema: string;
  name: string;
  notNull: string[];
  serial: string[];
  key: string[] | null;
}

// A parent's unique index does not cover tables that inherit from it, and a foreign table enforces nothing.
const FIND_TABLE = `
  select json_build_object('schema', n.nspname, 'name', c.relname,
    'notNull', array(select attname from pg_attribute where attrelid = c.oid and attnotnull and c.relkind <> 'f'),
    'serial', array(select attname from pg_attribute join pg_depend on (refobjid, refobjsubid) = (attrelid, attnum)
      join pg_sequence on seqrelid = objid
      where attrelid = c.oid and classid = 'pg_class'::regclass and refclassid = classid),
    'key', (select array_agg(a.attname order by k.place)
      from pg_index i, unnest(i.indkey) with ordinality k (attnum, place), pg_attribute a
      where i.indrelid = c.oid and i.indisunique and i.indisvalid and i.indpred is null and i.indexprs is null
        and k.place <= i.indnkeyatts and (a.attrelid, a.attnum) = (c.oid, k.attnum)
        and not (c.relkind = 'r' and exists (select from pg_inherits where inhparent = c.oid))
      group by i.indexrelid, i.indisprimary having bool_and(a.attnotnull)
      order by i.indisprimary desc, count(*), 1 limit 1))
  from pg_class c join pg_namespace n on n.oid = c.relnamespace, unnest($1::text[]) with ordinality s (spelling, rank)
  where c.relkind in ('r', 'p', 'v', 'm', 'f')
    and (c.relname = spelling and pg_table_is_visible(c.oid) or n.nspname || '.' || c.relname = spelling)
  order by rank, c.relname = spelling desc limit 1`;

const DESCRIBE_TYPES = `
  select format_type(t.oid, -1), t.typcategory in ('A', 'C') or t.typname in ('record', '_record'), current_database()
  from unnest($1::oid[]) with ordinality given (oid, place) join pg_type t using (oid) order by place`;

export const asSource = (query: string): string => `(${query}\n) as src`;

export const signatureOf = (fields: pg.FieldDef[]): string =>
  JSON.stringify(fields.map(({ name, dataTypeID }) => [name, dataTypeID]));

export async function loadCatalog(
  transaction: Transaction,
  settings: PostgresSettings,
  query: Template | undefined,
  cursorName: string | undefined,
): Promise<Catalog> {
  const table = query ? undefined : await findTable(transaction, settings.table as string);
  const template = query ?? {
    names: [],
    render: () => `select * from ${table && quoteTable(table.schema, table.name)}`,
  };
  const { fields, parameterTypes } = await transaction.describe(
    `select * from ${asSource(template.render((index) => `$${index + 1}`))}`,
  );
  checkShape(fields, parameterTypes.length - template.names.length);
  const types = await transaction.query(DESCRIBE_TYPES, [[...fields.map((f) => f.dataTypeID), ...parameterTypes]]);
  const columns = fields.map((field, index) => {
    const [typeName, nested] = types[index] ?? [];
    return toColumn(field, typeName as string, nested === 't', table?.notNull.includes(field.name) ?? false);
  });
  const cursor = cursorName === undefined ? undefined : findColumn(columns, cursorName, 'cursor.field');
  const subject: Record<string, string> = table
    ? { table: `${table.schema}.${table.name}` }
    : { query: normalised(template) };
  return {
    identity: { database: types[0]?.[2] as string, ...subject },
    template,
    parameterTypes: types.slice(fields.length).map(([name]) => name as string),
    columns,
    signature: signatureOf(fields),
    cursor,
    serial: table?.serial.includes(cursor?.name ?? '') ?? false,
    key: (settings.key ?? table?.key ?? []).map((name) => findColumn(columns, name, 'source.key')),
  };
}

/** Laying a query out anew does not make it another source. */
const normalised = ({ names, render }: Template): string =>
  render((index) => `:${names[index]}`)
    .replace(/\s+/g, ' ')
    .trim();

async function findTable(transaction: Transaction, name: string): Promise<Table> {
  const asSqlReadsIt = name.replace(/"((?:[^"]|"")*)"|[^"]+/g, (plain, quoted?: string) =>
    quoted === undefined ? plain.toLowerCase() : quoted.replaceAll('""', '"'),
  );
  const [row] = await transaction.query(FIND_TABLE, [[name, asSqlReadsIt]]);
  if (row) return JSON.parse(row[0] as string);
  const [[database] = []] = await transaction.query('select current_database()', []);
  throw new FerryError('usage', `The database ${database} has no table or view "${name}" on the role's search path.`, {
    next: 'Check the spelling and letter case of source.table, or write it as schema.name.',
  });
}

function checkShape(fields: pg.FieldDef[], numberedParameters: number): void {
  const refuse = (problem: string, next: string): never => {
    throw new FerryError('usage', `The source ${problem}.`, { next });
  };
  const names = fields.map(({ name }) => name);
  const twice = names.find((name, index) => names.indexOf(name) !== index);
  if (twice !== undefined) refuse(`gives two columns named "${twice}"`, 'Rename one in source.query with AS.');
  if (names.length === 0) refuse('gives no columns', 'Select at least one.');
  if (numberedParameters > 0) refuse('query uses a numbered parameter', 'Write :name in place of $1.');
}

function findColumn(columns: Column[], name: string, setting: string): Column {
  const alike = columns.filter((column) => column.name.toLowerCase() === name.toLowerCase());
  const found = alike.length === 1 ? alike[0] : alike.find((column) => column.name === name);
  if (found) return found;
  throw new FerryError('usage', `${setting} names "${name}", which is not a column of the source.`, {
    next: `Use one of: ${columns.map((column) => column.name).join(', ')}.`,
  });
}
