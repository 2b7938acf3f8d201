import { createSecretReader } from './shared/aws/secrets.ts';
import { FerryError } from './shared/errors.ts';
import { openStore } from './shared/hosts/state.ts';
import { loadJobFiles, resolveJob } from './shared/job/load.ts';
import type { Job } from './shared/job/schema.ts';
import type { JsonObject } from './shared/json.ts';
import { ledgerOf } from './shared/operations/context.ts';
import { refuseRenamed } from './shared/operations/renamed.ts';
import { type NotifiedResult, runAndNotify, windowToOpen } from './shared/operations/run.ts';
import { refuseSecondLedger } from './shared/operations/state.ts';
import { DEFAULT_STATE } from './shared/pipeline/command.ts';
import type { Report } from './shared/pipeline/events.ts';
import { inspect, type JobStatus } from './shared/pipeline/status.ts';

export { type Failure, FerryError } from './shared/errors.ts';
export { defineJob } from './shared/job/load.ts';
export type { PipelineEvent } from './shared/pipeline/events.ts';
export type * from './shared/records/api.ts';
export type { Job, JobStatus, NotifiedResult as RunResult };

export interface RunOptions {
  /** A directory or `s3://bucket/prefix`. Default: `.ferry`. */
  state?: string | undefined;
  /** With either bound the window is a manual one, and the position stays where it is. */
  from?: string | undefined;
  to?: string | undefined;
  /** Overrides of `source.parameters`, for a manual window. */
  parameters?: JsonObject | undefined;
  /** Stops the run soon and cleanly; the next one takes up the rest. */
  signal?: AbortSignal | undefined;
  onEvent?: Report | undefined;
}

/** Reads a job file and resolves its references. Throws a `FerryError` that lists every mistake. */
export async function loadJob(path: string): Promise<Job> {
  const [file, ...others] = await loadJobFiles(path);
  if (!file || others.length > 0)
    throw new FerryError('usage', `${path} holds several jobs.`, { next: 'Name one file.' });
  return resolveJob(file, createSecretReader());
}

/** Does what `ferry run` does. A failed export does not throw: look at `exitCode` and `failures`. */
export async function runJob(job: Job, options: RunOptions = {}): Promise<NotifiedResult> {
  const { state = DEFAULT_STATE, from, to, parameters, signal, onEvent } = options;
  refuseSecondLedger(job, state);
  const open = windowToOpen(job, { from, to, parameters });
  const store = await openStore(state);
  // A job that is defined in code has no file, and nothing tells which other jobs there still are.
  if (job.file !== job.name) await refuseRenamed(job, store);
  return runAndNotify({ job, store, open, signal, report: onEvent });
}

/** What is planned, delivered and stuck, from the ledger alone. */
export async function jobStatus(
  job: Job,
  { state = DEFAULT_STATE }: Pick<RunOptions, 'state'> = {},
): Promise<JobStatus> {
  return inspect(ledgerOf(job, await openStore(state)));
}
