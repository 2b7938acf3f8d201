import { setTimeout as sleep } from 'node:timers/promises';
import { type CursorKind, compareCursors } from '../../cursor.ts';
import type { Json } from '../../json.ts';
import type { Horizon } from '../source.ts';

export interface OpenTransaction {
  id: string;
  /** For people. */
  what: string;
  /** When it began, where the server tells. */
  began?: string | undefined;
  /** A prepared transaction was open before under another id. */
  prepared: boolean;
}

/** For each open transaction, `floor` is a mark from before it began, and null where none is known. */
type Memo = {
  mark: string | null;
  open: Record<string, { floor: string | null; since: string }>;
};

export interface Observation {
  kind: CursorKind;
  /** The source's clock or its highest id, read before any call of `open`. */
  mark: string | undefined;
  /** The source's clock. */
  now: string;
  open(): Promise<OpenTransaction[]>;
  /** The transactions that outlasted the last wait. A database's tables share it, so that they do not each wait. */
  slow: Set<string>;
}

const PAUSES_MS = [10, 20, 40, 80, 150, 300, 400];

/**
 * The highest mark below which no open transaction can still commit a row. Each transaction holds the mark back only
 * to the last one noted before it began, so a server that is never idle still advances from call to call.
 */
export async function safeMark(observation: Observation, stored: Json | undefined): Promise<Horizon> {
  const earlier = (stored as Memo | undefined) ?? { mark: null, open: {} };
  let open = await observation.open();
  let memo = advance(earlier, open, observation);
  const { slow } = observation;
  // One that outlived a wait, or a whole interval between runs, is not worth waiting for.
  const waitFor = open.some(({ id }) => earlier.open[id] || slow.has(id)) ? [] : open.map(({ id }) => id);
  for (const pause of PAUSES_MS) {
    if (!waitFor.some((id) => memo.open[id])) break;
    await sleep(pause);
    open = await observation.open();
    memo = advance(memo, open, observation);
  }
  const outlasted = waitFor.filter((id) => memo.open[id]);
  if (outlasted.length > 0) slow.clear();
  for (const id of outlasted) slow.add(id);
  const to = lowest(observation.kind, memo);
  const holders = open.flatMap(({ id, what }) => {
    const entry = memo.open[id];
    return to !== memo.mark && entry?.floor === to ? [{ what, since: entry.since }] : [];
  });
  const [heldBy] = holders.sort((a, b) => Date.parse(a.since) - Date.parse(b.since));
  return { to: to ?? undefined, memo, heldBy };
}

/** Whether an earlier call found this very mark safe, so that there is no need to look again. */
export function isSettledAt(stored: Json | undefined, mark: string): boolean {
  const memo = stored as Memo | undefined;
  return memo?.mark === mark && lowest('number', memo) === mark;
}

function advance(before: Memo, open: OpenTransaction[], { kind, mark, now }: Observation): Memo {
  const entries = open.map(({ id, began, prepared }) => {
    const noted = prepared ? lowest(kind, before) : before.mark;
    const floor = kind !== 'number' && began !== undefined && !prepared ? began : noted;
    return [id, before.open[id] ?? { floor, since: began ?? now }];
  });
  return { mark: mark ?? null, open: Object.fromEntries(entries) };
}

function lowest(kind: CursorKind, { mark, open }: Memo): string | null {
  return Object.values(open).reduce<string | null>((low, { floor }) => {
    if (low === null || floor === null) return null;
    return compareCursors(kind, floor, low) < 0 ? floor : low;
  }, mark);
}
