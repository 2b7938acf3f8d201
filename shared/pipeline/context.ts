import type { FileDestination } from '../destinations/destination.ts';
import { openDestination } from '../destinations/registry.ts';
import { type Failure, toFailure } from '../errors.ts';
import type { Output } from '../formats/output.ts';
import type { Job } from '../job/schema.ts';
import { Ledger } from '../ledger/ledger.ts';
import type { Store } from '../ledger/store.ts';
import type { WindowHooks } from '../records/hooks.ts';
import { openSource } from '../sources/registry.ts';
import type { Description, Source } from '../sources/source.ts';
import type { PipelineEvent, Report } from './events.ts';
import type { Queue } from './tasks.ts';
import { Partner } from './upload/partner.ts';
import type { Worker } from './worker.ts';

/** Enough to read and steer a job's ledger. It needs none of the job's secrets. */
export interface LedgerContext {
  job: Pick<Job, 'name' | 'file'>;
  store: Store;
  ledger: Ledger;
  worker: Worker;
}

/** All that a task needs. Each part opens when it is first used. */
export interface Context extends LedgerContext {
  job: Job;
  queue: Queue;
  report: Report;
  partner: Partner;
  source(): Promise<Source>;
  description(): Promise<Description>;
  output(): Promise<Output>;
  hooks(): Promise<WindowHooks>;
  close(): Promise<void>;
}

export interface ContextOptions extends Pick<Context, 'job' | 'store' | 'queue' | 'worker' | 'report'> {
  /** In place of the adapters that the job names. */
  adapters?: { source?: Source; destination?: FileDestination } | undefined;
}

export function openLedger(job: LedgerContext['job'], store: Store, worker: Worker): LedgerContext {
  const pause = (conflicts: number): Promise<void> =>
    worker.sleep(worker.random() * Math.min(500, 10 * 2 ** conflicts));
  return { job, store, worker, ledger: new Ledger(store, job.name, pause) };
}

/** Remembers a result, but not a failure. */
function lazy<T>(open: () => Promise<T>): { (): Promise<T>; opened?: Promise<T> | undefined } {
  const get: ReturnType<typeof lazy<T>> = () =>
    (get.opened ??= open().catch((error) => {
      get.opened = undefined;
      throw error;
    }));
  return get;
}

export function openContext({ job, store, queue, worker, report, adapters }: ContextOptions): Context {
  const base = openLedger(job, store, worker);
  const source = lazy(async () => adapters?.source ?? openSource(job.source, job));
  const description = lazy(async () => (await source()).describe());
  const destination = lazy(async () => adapters?.destination ?? openDestination(job.destination));
  const partner = new Partner(base, job.destination, destination);
  const records = lazy(() => import('../records/index.ts'));
  return {
    ...base,
    job,
    queue,
    report,
    partner,
    source,
    description,
    output: lazy(async () => (await import('../formats/index.ts')).openOutput(job, await description())),
    hooks: lazy(async () => (job.hooks ? (await records()).loadWindowHooks(job) : {})),
    close: async () => {
      await Promise.allSettled([
        partner.close(),
        source.opened?.then((opened) => opened.close()),
        job.hooks && records().then(({ closeHooks }) => closeHooks(job)),
      ]);
    },
  };
}

/** Tells the host and the `onError` hook. */
export async function reportFailure(
  context: Context,
  event: Omit<Extract<PipelineEvent, { type: 'failed' }>, 'type'>,
): Promise<void> {
  context.report({ type: 'failed', ...event });
  const failure: Failure = event.failure;
  try {
    await (await context.hooks()).onError?.({ ...failure, step: event.step });
  } catch (error) {
    const own = toFailure(error);
    if (own.message !== failure.message) context.report({ type: 'failed', ...event, failure: own });
  }
}
