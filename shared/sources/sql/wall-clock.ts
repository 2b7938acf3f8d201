import { DateTime } from 'luxon';
import { fromNanos, toNanos } from '../../cursor.ts';

const MINUTE = 60_000_000_000n;
const DAY = 1440n * MINUTE;

/**
 * The last wall-clock time in `zone` that cannot come again after `instant`. When clocks go back, that is the moment
 * before the repeated hour, until its second pass is over.
 */
export function settledWallClock(instant: string, zone: string): string {
  const nanos = toNanos(instant);
  const now = DateTime.fromMillis(Number(nanos / 1_000_000n), { zone });
  const wall = nanos + BigInt(now.offset) * MINUTE;
  const comesTwice = (time: bigint): boolean =>
    DateTime.fromISO(fromNanos(time, 'local'), { zone }).getPossibleOffsets().length > 1;
  let settled = wall;
  while (comesTwice(settled)) settled -= (settled % MINUTE) + 1n;
  return fromNanos(settled, 'local');
}

/** The newest value of a `date` cursor that a window may take at a wall-clock time. */
export function lastDay(wallClock: string, includeToday: boolean): string {
  const nanos = toNanos(wallClock);
  return fromNanos(nanos - (nanos % DAY) - (includeToday ? 0n : DAY), 'local');
}
