import type { JsonObject } from '../json.ts';

export interface PlanTask {
  type: 'plan';
  job: string;
  /** Which window to open: the `next` one, the next only if the job is `behind`, `none`, or a manual one. */
  open: 'next' | 'behind' | 'none' | ManualWindow;
  /** Which unfinished work to send again: what is `overdue`, `all` of it, or all of it `now`, with no retry delay. */
  redrive: 'overdue' | 'all' | 'now';
  /** Another tick comes soon, so a source that rolls files may wait for one to fill. */
  mayWait?: boolean | undefined;
  /** Tasks that share an id open one window between them, so that a doubled event exports nothing twice. */
  id?: string | undefined;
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

interface SliceWork extends SliceRef {
  /** Does not wait out the delay that an earlier failure set. */
  now?: boolean | undefined;
  /** How often this task has found every connection taken. */
  waits?: number | undefined;
}

export interface SliceTask extends SliceWork {
  type: 'slice';
}

export interface UploadTask extends SliceWork {
  type: 'upload';
}

export type Task = PlanTask | SliceTask | UploadTask;

/** Tasks are hints: they may be lost, doubled, delayed or reordered, since the ledger says what is left to do. */
export interface Queue {
  /** Whether the store itself sends an upload task for each new commit record, as S3 does. */
  announcesCommits: boolean;
  /** A queue may shorten a delay to the longest it can hold. */
  send(tasks: Task[], delayMs?: number): Promise<void>;
  /** Hears when work that came too early is due. For a queue that does not keep its delayed tasks across runs. */
  wake?(at: number): void;
}
