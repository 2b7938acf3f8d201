import { fromNanos, toNanos } from '../../cursor.ts';
import type { SourceOptions } from '../source.ts';
import type { SqlSubject } from './subject.ts';
import { lastDay, settledWallClock } from './wall-clock.ts';

const DEFAULT_END_OFFSET_MS = 60_000;
const DAY_MS = 86_400_000;

/** Where a window over a time cursor with `digits` fraction digits ends, given the safe mark. */
export function windowEnd(
  mark: string,
  { cursor, key }: SqlSubject,
  digits: number,
  options: SourceOptions,
  atMost?: string,
): string {
  const endOffset = BigInt(Math.round(options.cursor?.endOffset ?? DEFAULT_END_OFFSET_MS)) * 1_000_000n;
  // A later row may be rounded down by up to one unit of the column's precision.
  let nanos = toNanos(mark) - endOffset - 10n ** BigInt(9 - digits);
  if (atMost !== undefined && toNanos(atMost) < nanos) nanos = toNanos(atMost);
  const instant = fromNanos(nanos, 'timestamp');
  if (cursor?.type === 'timestamp') return instant;
  const wallClock = settledWallClock(instant, options.timezone);
  const repairsToday = key.length > 0 && (options.cursor?.lookback ?? 0) >= DAY_MS;
  return cursor?.type === 'date' ? lastDay(wallClock, repairsToday) : wallClock;
}
