import type { JsonObject } from '../json.ts';

export interface PlanTask {
  type: 'plan';
  job: string;
  /** Which window to open: the `next` one, the next only if the job is `behind`, `none`, or a manual one. */
  open: 'next' | 'behind' | 'none' | ManualWindow;
  /** Which unfinished work to send again: what is `overdue`, or `all` of it, at once. */
  redrive: 'overdue' | 'all';
}

/** Bounds as a person typed them. */
export interface ManualWindow {
  /** The same id opens no second window, so that a doubled invocation sends nothing twice. */
  id: string;
  from?: string | undefined;
  to?: string | undefined;
  parameters?: JsonObject | undefined;
}

export interface SliceRef {
  job: string;
  window: number;
  slice: string;
}

export interface SliceTask extends SliceRef {
  type: 'slice';
}

export interface UploadTask extends SliceRef {
  type: 'upload';
  /** Does not wait out the delay that an earlier failure set. */
  now?: boolean | undefined;
}

export type Task = PlanTask | SliceTask | UploadTask;

/** Tasks are hints: they may be lost, doubled, delayed or reordered, since the ledger says what is left to do. */
export interface Queue {
  /** Whether the store itself sends an upload task for each new commit record, as S3 does. */
  announcesCommits: boolean;
  /** A queue may shorten a delay to the longest it can hold. */
  send(tasks: Task[], delayMs?: number): Promise<void>;
}
