import type { FileDestination, FileSession } from '../destinations/destination.ts';
import { openDestination, openRowDestination, rowNeeds } from '../destinations/registry.ts';
import type { RowDestination, RowSession } from '../destinations/rows.ts';
import { type Failure, toFailure } from '../errors.ts';
import type { Output } from '../formats/output.ts';
import { memberJob, memberName } from '../job/members.ts';
import type { Job } from '../job/schema.ts';
import { Ledger } from '../ledger/ledger.ts';
import type { Store } from '../ledger/store.ts';
import type { WindowHooks } from '../records/hooks.ts';
import { openCatalog, openSource } from '../sources/registry.ts';
import type { Catalog, Description, Source } from '../sources/source.ts';
import type { PipelineEvent, Report } from './events.ts';
import { withoutSchemaLines } from './schema.ts';
import type { Queue } from './tasks.ts';
import { type Pace, pacer } from './timing.ts';
import { Partner } from './upload/partner.ts';
import type { Worker } from './worker.ts';

/** Enough to read and steer a job's ledger. It needs none of the job's secrets. */
export interface LedgerContext {
  job: Pick<Job, 'name' | 'file' | 'table'>;
  store: Store;
  ledger: Ledger;
  worker: Worker;
}

/** All that a task needs. Each part opens when it is first used. */
export interface Context extends LedgerContext {
  job: Job;
  queue: Queue;
  report: Report;
  /** The connections to a destination that takes files, to one that takes rows, and to whichever the job has. */
  partner: Partner<FileSession>;
  target: Partner<RowSession>;
  link: Partner<FileSession> | Partner<RowSession>;
  /** Keeps all that this worker reads within `source.maxRecordsPerSecond`. */
  paceReads: Pace;
  /** The context of one of the job's `tables`. It shares this one's connections, and closes with it. */
  member(table: string): Context;
  catalog(): Promise<Catalog>;
  source(): Promise<Source>;
  description(): Promise<Description>;
  output(): Promise<Output>;
  hooks(): Promise<WindowHooks>;
  close(): Promise<void>;
}

export interface ContextOptions extends Pick<Context, 'job' | 'store' | 'queue' | 'worker' | 'report'> {
  /** In place of the adapters that the job names. */
  adapters?: { source?: Source; destination?: FileDestination; rows?: RowDestination } | undefined;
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

export function memberLedger({ job, store, worker }: LedgerContext, table: string): LedgerContext {
  return openLedger({ name: memberName(job.name, table), file: job.file, table }, store, worker);
}

/** A row destination takes staged files of its batch size, and may need their records in order. */
function withRowDefaults(job: Job): Job {
  const needs = rowNeeds(job.destination);
  const { maxRecords = needs?.batchSize, order = needs?.keepsLast && job.cursor ? 'cursor' : 'any' } = job.files;
  return { ...job, files: { ...job.files, maxRecords, order } };
}

export function openContext(options: ContextOptions): Context {
  const { store, queue, worker, adapters } = options;
  const root = withRowDefaults(options.job);
  const base = openLedger(root, store, worker);
  const partner = new Partner(
    base,
    root.destination,
    lazy(async () => adapters?.destination ?? openDestination(root.destination)),
  );
  const target = new Partner(
    base,
    root.destination,
    lazy(async () => adapters?.rows ?? openRowDestination(root.destination, root)),
  );
  const link = rowNeeds(root.destination) ? target : partner;
  const catalog = lazy(() => openCatalog(root.source, root.timezone));
  const ownSource = lazy(async () => adapters?.source ?? openSource(root.source, root));
  const records = lazy(() => import('../records/index.ts'));
  const paceReads = pacer(worker, root.source.maxRecordsPerSecond);
  const members = new Map<string, Context>();

  function member(table: string): Context {
    const known = members.get(table);
    if (known) return known;
    const job = memberJob(root, table);
    const key = 'key' in job.source ? job.source.key : undefined;
    const context = contextOf(
      job,
      memberLedger(base, table),
      lazy(async () => (await catalog()).open(table, key, job)),
    );
    members.set(table, context);
    return context;
  }

  async function close(): Promise<void> {
    const jobs = [root, ...Array.from(members.values(), ({ job }) => job)];
    await Promise.allSettled([
      link.close(),
      ownSource.opened?.then((opened) => opened.close()),
      catalog.opened?.then((opened) => opened.close()),
      root.hooks && records().then(({ closeHooks }) => Promise.all(jobs.map(closeHooks))),
    ]);
  }

  function contextOf(job: Job, ledger: LedgerContext, source: () => Promise<Source>): Context {
    const description = lazy(async () => (await source()).describe());
    return {
      ...ledger,
      ...{ job, queue, partner, target, link, paceReads, member, catalog, source, description, close },
      report: (event) => options.report({ ...withoutSchemaLines(event), table: job.table }),
      output: lazy(async () => (await import('../formats/index.ts')).openOutput(job, await description())),
      hooks: lazy(async () => (job.hooks ? (await records()).loadWindowHooks(job) : {})),
    };
  }

  return contextOf(root, base, ownSource);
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
