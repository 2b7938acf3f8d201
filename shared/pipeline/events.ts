import type { Failure } from '../errors.ts';
import type { Counts, WindowInfo } from '../formats/output.ts';

interface InSlice {
  window: number;
  slice: string;
}

/** What the pipeline tells its host, for logs, metrics and progress. No event holds a secret. */
export type PipelineEvent =
  | { type: 'waiting'; for: string }
  | { type: 'planned'; window: WindowInfo; slices: number; records: number }
  | ({ type: 'reading'; records: number } & InSlice)
  | ({ type: 'staged'; counts: Counts; files: number; bytes: number } & InSlice)
  | ({ type: 'split'; slices: number } & InSlice)
  | ({ type: 'delivered'; file: string; records: number; bytes: number; rejected?: number | undefined } & InSlice)
  | ({ type: 'unconfirmed'; file: string } & InSlice)
  /** Records that counted as delivered, and that the destination then turned away. */
  | { type: 'rejected'; window: number; records: number }
  | { type: 'closed'; window: WindowInfo; records: number; files: number }
  | ({ type: 'failed'; step: 'plan' | 'slice' | 'upload'; failure: Failure; parked?: boolean } & Partial<InSlice>);

export type Report = (event: PipelineEvent & { table?: string | undefined }) => void;

/** How many records an event says were set aside: while reading, by the destination, or as a window closes. */
export function quarantinedBy(event: PipelineEvent): number {
  if (event.type === 'staged') return event.counts.quarantined;
  if (event.type === 'delivered') return event.rejected ?? 0;
  return event.type === 'rejected' ? event.records : 0;
}
