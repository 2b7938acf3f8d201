import type Big from 'big.js';
import type { PairRule, Supply } from './rows.ts';

// What the destinations with typed columns share.

/** A value or a record does not fit. Its message has no full stop, and becomes part of the reason for a rejection. */
export class Misfit extends Error {}

/** A nested field's column has `_` between its names. */
export const columnName = (field: string): string => field.replaceAll('.', '_');

/** The decimal places that a number needs: fewer than none where it ends in zeros. */
export const placesOf = ({ c, e }: Big): number => (c[0] === 0 ? -Infinity : c.length - e - 1);

/** Each source table's key tells only its own rows apart. `byOwnKeys` says that one target would go by those keys. */
export function keepsTablesApart(table: string, byOwnKeys: boolean, { tables }: Supply): PairRule {
  return [
    'table',
    byOwnKeys && tables === 'several' && !table.includes('{table}'),
    'needs {table}, or rows of different tables would replace each other. To merge them, set destination.key to the columns that tell all their rows apart.',
  ];
}
