import type Big from 'big.js';

// What the destinations with typed columns share.

/** A value or a record does not fit. Its message has no full stop, and becomes part of the reason for a rejection. */
export class Misfit extends Error {}

/** A nested field's column has `_` between its names. */
export const columnName = (field: string): string => field.replaceAll('.', '_');

/** The decimal places that a number needs: fewer than none where it ends in zeros. */
export const placesOf = ({ c, e }: Big): number => (c[0] === 0 ? -Infinity : c.length - e - 1);
