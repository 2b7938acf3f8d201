import { textOf } from '../../tdengine/reply.ts';
import type { Members } from './lines.ts';
import { MAX_STATEMENT_BYTES } from './statements.ts';
import type { Point, Target } from './target.ts';
import { Misfit } from './values.ts';

/** Leaves room for a table's name and 4,096 column names of the greatest length. */
const MAX_POINT_BYTES = MAX_STATEMENT_BYTES - 300_000;

/** A record's key, or failing that its child table and time. */
export function nameRecord({ design, columns }: Target, members: Members): string {
  const { keyFields, childField, timeField = columns[0]?.name ?? '' } = design;
  const fields = keyFields.length > 0 ? keyFields : [childField, timeField].filter((field) => members.has(field));
  return fields.map((field) => `${field}=${textOf(members.get(field))}`).join(', ') || 'with no time';
}

/** What a chunk of a file holds for one table. */
export class Load {
  readonly target: Target;
  readonly points = new Map<string, Point & { members: Members }>();
  /** Every record and series in turn, of which each child table's last has its tags. */
  readonly series: Point[] = [];

  constructor(target: Target) {
    this.target = target;
  }

  addSeries(members: Members): void {
    this.series.push(this.target.toSeries(members));
  }

  /** Where `mayRepeat`, records are known to come from a table with this one's key, so a later one is a newer version. */
  add(members: Members, bytes: number, mayRepeat: boolean): void {
    const { target } = this;
    const { table, literals } = target.toPoint(members);
    if (bytes * 6 > MAX_POINT_BYTES && Buffer.byteLength(literals.join()) > MAX_POINT_BYTES) {
      throw new Misfit('it is too large for one SQL statement');
    }
    const point = { table, literals, members };
    const id = target.identify(point);
    const earlier = this.points.get(id);
    if (earlier && !mayRepeat && earlier.literals.join() !== literals.join()) {
      const other = nameRecord(target, earlier.members);
      throw new Misfit(
        `it would overwrite record ${other}, which has the same table and primary key in "${target.name}"`,
      );
    }
    this.points.set(id, point);
    this.series.push(point);
  }
}
