import { describeRange } from '../../cursor.ts';
import { FerryError, kindOf, toFailure } from '../../errors.ts';
import type { Counts } from '../../formats/output.ts';
import type { Commit, Slice, SliceResult, WindowRecord } from '../../ledger/records.ts';
import { StoreFull } from '../../ledger/store.ts';
import type { Piece } from '../../sources/source.ts';
import { type Context, reportFailure } from '../context.ts';
import { refuseOtherKind, refuseUnlisted, takenBy } from '../edited.ts';
import { refuseExposed } from '../plan/exposed.ts';
import { checkIdentity } from '../plan/identity.ts';
import { windowFields } from '../plan/open.ts';
import { stageSchema } from '../schema.ts';
import type { SliceTask } from '../tasks.ts';
import { isDue, nextRetry, PROMPT_RETRIES_MS, type TimeLimit, timeLimit } from '../timing.ts';
import { END_SLICE, editWindow, type Found, findSlice, scopeOf } from '../window.ts';
import { Attempt } from './attempt.ts';
import { stageCopies } from './copies.ts';
import { stageEnd } from './end.ts';
import { blobsOfSlice } from './leftovers.ts';
import { stageRecords } from './records.ts';

/** Every intent and receipt rewrites the slice's list of files, so the list is kept short. */
const MAX_FILES = 2000;
const MAX_PIECES = 64;
/** How much of its time a slice uses before it trusts its own pace. */
const TRIAL_SHARE = 0.2;
export const NO_RECORDS: Counts = { read: 0, added: 0, written: 0, dropped: 0, quarantined: 0 };

/** Thrown to end a read that is better done in pieces of `records`. */
class TooLarge extends Error {
  readonly records: number;

  constructor(records: number) {
    super('The slice is too large.');
    this.records = records;
  }
}

interface Work {
  context: Context;
  task: SliceTask;
  window: WindowRecord;
  slice: Slice;
  limit: TimeLimit;
  canSplit: boolean;
}

async function stage(
  { context, task, window, slice, limit, canSplit }: Work,
  attempt: Attempt,
): Promise<Partial<SliceResult>> {
  if (slice.abandoned) return {};
  if (slice.schema) return { counts: await stageSchema(context, window, attempt.open, limit.signal) };
  if (slice.copyOf || slice.id === END_SLICE) {
    await (slice.copyOf ? stageCopies(context, slice.copyOf, attempt) : stageEnd(context, window, attempt));
    return { counts: { ...NO_RECORDS, written: attempt.files.reduce((sum, { records }) => sum + records, 0) } };
  }
  const startedAt = limit.used();
  let read = 0;
  const onProgress = (records: number): void => {
    read = records;
    context.report({ type: 'reading', window: task.window, slice: task.slice, records });
    if (!canSplit || records >= slice.records) return;
    const spent = limit.used() - startedAt;
    if (spent > TRIAL_SHARE && (spent * slice.records) / records > 1 - startedAt)
      throw new TooLarge(records / spent / 2);
    if (attempt.files.length > MAX_FILES) throw new TooLarge(records / 4);
  };
  return stageRecords(context, { window, slice, attempt, signal: limit.signal, onProgress }).catch((error) => {
    if (!limit.isOver() || context.worker.signal.aborted || error instanceof TooLarge) throw error;
    if (canSplit) throw new TooLarge(read > 0 ? read / 2 : slice.records / 4);
    throw new FerryError(
      'refused',
      `${describeRange(slice)} cannot be split, and was not read in the time that a function has.`,
      {
        next: "Raise the function's timeout, or run the job once with `ferry run` on the same --state.",
      },
    );
  });
}

async function split({ context, window, slice }: Work, wanted: number): Promise<Piece[]> {
  const source = await context.source();
  const scope = scopeOf(window, slice);
  const count = await source.count(scope);
  const records = Math.ceil(Math.max(1, Math.min(wanted, count / 2), count / MAX_PIECES));
  const perFile = context.job.files.maxRecords ?? 1;
  return source.cut(scope, {
    records: records > perFile ? records - (records % perFile) : records,
    ordered: context.job.files.order === 'cursor',
  });
}

/** What killed attempts staged may be what fills the disk. A slice that is replaced by itself is rid of them. */
async function isCrowdedOut({ context, task, slice }: Work, error: unknown): Promise<boolean> {
  const isPlain = !slice.span && !slice.copyOf && slice.id !== END_SLICE;
  return error instanceof StoreFull && isPlain && (await blobsOfSlice(context, task)).length > 0;
}

/** Tries the slice until there is something to commit. */
async function produce(work: Work): Promise<{ commit: Commit; attempt: Attempt }> {
  const { context, task, limit } = work;
  for (let retries = 0; ; ) {
    const attempt = new Attempt(context, task);
    try {
      const { counts = NO_RECORDS, ...notes } = await stage(work, attempt);
      const keys = await attempt.finish();
      const { id, files, quarantine } = attempt;
      const bytes = files.reduce((sum, file) => sum + file.bytes, 0);
      const result = { ...notes, counts, keys, bytes, files: files.filter(({ role }) => role === 'data').length };
      return { attempt, commit: { attempt: id, result, files, quarantine } };
    } catch (error) {
      await attempt.discard();
      if (error instanceof TooLarge) {
        const pieces = await split(work, error.records);
        if (pieces.length > 1) return { attempt, commit: { attempt: attempt.id, pieces } };
        work.canSplit = false;
        continue;
      }
      if (await isCrowdedOut(work, error)) {
        const { from, to, part, records } = work.slice;
        return { attempt, commit: { attempt: attempt.id, pieces: [{ from, to, part, records }] } };
      }
      const wait = PROMPT_RETRIES_MS[retries++];
      if (wait === undefined || kindOf(error) !== 'transient' || limit.isOver()) throw error;
      await context.worker.sleep(wait);
    }
  }
}

async function retryLater(context: Context, task: SliceTask, { entry, slice }: Found, error: unknown): Promise<void> {
  const { job, queue, worker } = context;
  const retry = nextRetry(job, worker, slice?.retry?.failures ?? 0, toFailure(error));
  await reportFailure(context, { step: 'slice', window: task.window, slice: task.slice, failure: retry.failure });
  await editWindow(context, entry, ({ slices }) => {
    const current = slices.find(({ id, state }) => id === task.slice && state === 'reading');
    return current !== undefined && Object.assign(current, { retry, sentAt: retry.notBefore });
  });
  await queue.send([{ ...task, now: false }], retry.notBefore - worker.now());
}

/** The job may have been edited since the window was planned. Gives the window to read by, or refuses. */
async function fitToJob(context: Context, { head, entry, window, slice }: Found): Promise<WindowRecord> {
  const { info, parameters, indices } = window;
  refuseOtherKind(context, window);
  if (info.kind === 'resend') return window;
  if (entry.state === 'reading') {
    refuseUnlisted(context, window);
    await refuseExposed(context);
  }
  if (info.kind !== 'manual') await checkIdentity(context, head);
  if (window.fields.length > 0 || takenBy(context.job) === 'rows') return window;
  // The format of that time needed no fields. A source with no ranges can tell only those of a slice.
  if (slice?.part && (await context.description()).noRanges)
    return { ...window, fields: await windowFields(context, scopeOf(window, slice)) };
  // The first to note them decides, so that all files have one header.
  const fields = await windowFields(context, { from: info.from, to: info.to, parameters, indices });
  if (fields.length === 0) return window;
  const noted = await editWindow(context, entry, (now) => now.fields.length === 0 && Object.assign(now, { fields }));
  return noted ?? window;
}

/** Reads one slice into staged files, and commits them all or none. */
export async function slice(context: Context, task: SliceTask): Promise<void> {
  const { ledger, queue, worker } = context;
  const limit = timeLimit(worker);
  const found = await findSlice(context, task);
  if (found?.slice?.state !== 'reading') return;
  const { window, slice: current } = found;
  const key = ledger.keys.commit(task.window, task.slice);
  const announce = (): Promise<void> => queue.send([{ ...task, type: 'upload' }]);
  if (await ledger.read<Commit>(key)) return announce();
  // Ordered windows are also read in turn: otherwise a later one could hold the older version of a record.
  if (window.ordered && found.head.open.some(({ number, state }) => number < task.window && state === 'reading'))
    return;
  const { notBefore = 0 } = current.retry ?? {};
  if (!task.now && !isDue(notBefore, worker)) return queue.wake?.(notBefore);

  let produced: Awaited<ReturnType<typeof produce>>;
  try {
    const fitted = current.abandoned ? window : await fitToJob(context, found);
    produced = await produce({ context, task, window: fitted, slice: current, limit, canSplit: !current.span });
  } catch (error) {
    return worker.signal.aborted ? undefined : retryLater(context, task, found, error);
  }
  const commit = await ledger.create(key, produced.commit);
  if (commit.attempt !== produced.attempt.id) return produced.attempt.discard().then(announce);
  const where = { window: task.window, slice: task.slice };
  if ('pieces' in commit) context.report({ type: 'split', ...where, slices: commit.pieces.length });
  else
    context.report({
      type: 'staged',
      ...where,
      counts: commit.result.counts,
      files: commit.result.files,
      bytes: commit.result.bytes,
    });
  if (!queue.announcesCommits) await announce();
}
