import type { CursorKind, Range } from '../../cursor.ts';
import type { Scope } from '../source.ts';

/** Values as the server spells them. */
export type Row = (string | null)[];

export interface SqlCursor {
  sql: string;
  kind: CursorKind;
  /** A condition that leaves out what no range bound can spell, such as infinities. */
  finite: string;
  /** A bound as SQL, rounded down to what the column can hold. */
  literal(value: string): string;
  /** SQL that spells a value of the column as a range bound. */
  spell(sql: string): string;
}

/** A table or a user's query, as the logic that all SQL sources share sees it. */
export interface Relation {
  cursor: SqlCursor | undefined;
  /** SQL for each key column; none without a key. */
  key: string[];
  keyMayBeNull: boolean;
  /** SQL for a 32-bit hash of a row's key and cursor. */
  hash: string;
  quote(text: string): string;
  /** Runs the statement that `build` makes from a FROM item. With `byIndex` the server is to walk an index, not sort. */
  select(scope: Scope, build: (from: string) => string, options?: { byIndex: boolean }): Promise<Row[]>;
  /** Whether an index gives the rows in the order of this column. */
  isIndexed(scope: Scope, column: string): Promise<boolean>;
}

/** `Scope.part` of a SQL source: the keys in `(after, upTo]`. */
export type KeySpan = { after?: string[]; upTo?: string[] };

export function inRange(cursor: SqlCursor, { from, to }: Range): string {
  const conditions = [];
  if (from !== undefined) conditions.push(`${cursor.sql} > ${cursor.literal(from)}`);
  if (to !== undefined) conditions.push(`${cursor.sql} <= ${cursor.literal(to)}`);
  return conditions.join(' and ') || `${cursor.sql} is not null`;
}

export function inScope(relation: Relation, scope: Scope): string {
  const conditions = relation.cursor ? [inRange(relation.cursor, scope)] : [];
  const { after, upTo } = (scope.part ?? {}) as KeySpan;
  const compare = (operator: string, values: string[]): string =>
    `(${relation.key.join(', ')}) ${operator} (${values.map(relation.quote).join(', ')})`;
  if (after) conditions.push(compare('>', after));
  if (upTo) {
    // A key with a null is neither above nor below a bound. The slower spelling keeps it in exactly one span.
    const meetsNulls = relation.keyMayBeNull && (!after || relation.key.length > 1);
    conditions.push(meetsNulls ? `(${compare('>', upTo)}) is not true` : compare('<=', upTo));
  }
  return conditions.join(' and ') || 'true';
}

export async function countRows(relation: Relation, scope: Scope, atMost?: number): Promise<number> {
  const rows = await relation.select(scope, (from) => {
    const matching = `from ${from} where ${inScope(relation, scope)}`;
    return `select count(*) ${atMost ? `from (select 1 ${matching} limit ${atMost}) as head` : matching}`;
  });
  return Number(rows[0]?.[0]);
}
