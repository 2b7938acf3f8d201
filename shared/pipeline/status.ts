import { basename } from 'node:path/posix';
import pMap from 'p-map';
import { describeRange, toDateTime } from '../cursor.ts';
import { type Failure, toFailure } from '../errors.ts';
import { parseMemberName } from '../job/members.ts';
import type { Delivery, Head, OpenWindow, PlanNotes, Slice } from '../ledger/records.ts';
import { commandFor, rangeFlags } from './command.ts';
import { type LedgerContext, memberLedger } from './context.ts';
import { addTables } from './status-tables.ts';
import { isSettled } from './upload/files.ts';
import { readWindow } from './window.ts';

/** Past this many open windows, the head's totals stand in for their records. */
const DETAILED_WINDOWS = 100;
/** A transaction that holds the window back this long is a problem, not just news. */
const HELD_TOO_LONG_MS = 3_600_000;

/** Something stuck, with its cause and the next step. */
export interface Problem extends Failure {
  about: 'plan' | 'held' | 'full' | 'missing' | 'strays' | 'slice' | 'outage' | 'upload' | 'parked' | 'unconfirmed';
  window?: number | undefined;
  files?: string[] | undefined;
}

export interface JobStatus {
  job: string;
  /** The end of the last planned window. */
  position: string | undefined;
  /** Every window up to this value is delivered. */
  deliveredTo: string | undefined;
  /** How far `deliveredTo` is behind now, on a timestamp cursor. */
  lagSeconds: number | undefined;
  paused: boolean;
  behind: boolean;
  lastPlanAt: string | undefined;
  heldBy: PlanNotes['heldBy'];
  /** Records that are newer than the position. */
  waitingRecords: number | undefined;
  /** `slices` are those not yet read; `since` is when the oldest of the windows was planned. */
  undelivered: { windows: number; slices: number; files: number; bytes: number; since: string | undefined };
  parkedFiles: number;
  unconfirmedFiles: number;
  problems: Problem[];
  /** The latest reports of data that left the source before it could be exported. */
  losses: { at: string; message: string }[];
  /** In a job with `tables`, each one's own status. The job's figures then sum them up. */
  tables?: JobStatus[] | undefined;
  table?: string | undefined;
}

const iso = (millis: number): string => new Date(millis).toISOString();
const count = (amount: number, noun: string): string =>
  `${amount.toLocaleString('en-US')} ${noun}${amount === 1 ? '' : 's'}`;
const sample = (names: string[]): string =>
  names.slice(0, 3).join(', ') + (names.length > 3 ? ` and ${names.length - 3} more` : '');

function headProblems(context: LedgerContext, { lastPlan, strays, outage, open }: Head): Problem[] {
  const problems: Problem[] = [];
  const { failure, heldBy, missing, full } = lastPlan ?? {};
  const run = commandFor(context, 'run');
  if (failure) problems.push({ about: 'plan', ...failure, next: failure.next ?? `Nothing is lost. Run ${run}` });
  if (heldBy && context.worker.now() - Date.parse(heldBy.since) > HELD_TOO_LONG_MS) {
    problems.push({
      about: 'held',
      message: `The window is held back by ${heldBy.what}, since ${heldBy.since}.`,
      next: 'Have it committed or rolled back.',
    });
  }
  if (full) {
    problems.push({
      about: 'full',
      message: 'Staging holds as much as it may, so no new window is planned.',
      next: 'Get the waiting files delivered, or raise staging.maxBytes.',
    });
  }
  if (missing) {
    problems.push({
      about: 'missing',
      message: `${count(missing, 'record')} with no cursor value cannot be exported.`,
      next: 'Give them a value, or set cursor.missing: ignore.',
    });
  }
  for (const { from, to, records } of strays) {
    problems.push({
      about: 'strays',
      message: `${count(records, 'record')} appeared in ${describeRange({ from, to })} after it was exported, and the source has no key to pick them out by.`,
      next: `Set source.key for the future. To export that whole range again: ${commandFor(context, 'run', ...rangeFlags({ from, to }))}`,
    });
  }
  if (outage && open.some(({ state }) => state !== 'unconfirmed')) {
    const next = `${outage.failure.next ?? ''} The files stay staged; to send them now: ${commandFor(context, 'retry')}`;
    problems.push({
      about: 'outage',
      ...outage.failure,
      message: `Nothing could be sent since ${iso(outage.since)}: ${outage.failure.message}`,
      next: next.trim(),
    });
  }
  return problems;
}

function sliceProblems(
  context: LedgerContext,
  window: number,
  slice: Slice,
  delivery: Delivery | undefined,
): Problem[] {
  const problems: Problem[] = [];
  if (slice.retry) {
    const { failure } = slice.retry;
    const step = slice.result ? 'finished' : 'read';
    const next = `${failure.next ?? ''} Nothing is lost; to try again now: ${commandFor(context, 'retry')}`.trim();
    problems.push({
      about: 'slice',
      ...failure,
      window,
      message: `Window ${window} could not be ${step}: ${failure.message}`,
      next,
    });
  }
  const unsent = delivery?.files.filter((file) => !isSettled(file)).map(({ path }) => path) ?? [];
  if (delivery?.retry && unsent.length > 0) {
    const { failure } = delivery.retry;
    problems.push({
      about: delivery.parked ? 'parked' : 'upload',
      ...failure,
      window,
      files: unsent,
      next: `${failure.next ?? ''} The files stay staged; to send them now: ${commandFor(context, 'retry')}`.trim(),
    });
  }
  const unconfirmed = delivery?.files.filter(({ state }) => state === 'unconfirmed').map(({ path }) => path) ?? [];
  if (unconfirmed.length > 0) {
    problems.push({
      about: 'unconfirmed',
      window,
      files: unconfirmed,
      message: `${count(unconfirmed.length, 'file')} unconfirmed (${sample(unconfirmed)}): the handover was interrupted, and the partner has most likely taken it since.`,
      next: `Ask the partner. If it arrived: ${commandFor(context, 'retry', '--confirm', unconfirmed[0] ?? '')}; if not, use --resend.`,
    });
  }
  return problems;
}

/** Files that failed alike, but for their names, make one problem, whichever slices and windows hold them. */
function byCause(problems: Problem[]): Problem[] {
  const causes = new Map<string, Problem>();
  for (const problem of problems) {
    const { about, message, files = [] } = problem;
    const isUnsent = about === 'upload' || about === 'parked';
    const named = isUnsent ? files.find((path) => message.includes(basename(path))) : undefined;
    const key = about + (named ? message.replaceAll(named, '').replaceAll(basename(named), '') : message);
    const same = causes.get(key);
    if (!same) causes.set(key, problem);
    else if (isUnsent) for (const path of files) same.files?.push(path);
  }
  return [...causes.values()].map((problem) => {
    const { about, message, files = [] } = problem;
    if (about !== 'upload' && about !== 'parked') return problem;
    const state = about === 'parked' ? 'parked' : 'not sent';
    return { ...problem, message: `${count(files.length, 'file')} ${state} (${sample(files)}): ${message}` };
  });
}

async function inspectWindow(context: LedgerContext, entry: OpenWindow, status: JobStatus): Promise<Problem[]> {
  const { ledger } = context;
  const { undelivered } = status;
  const problems: Problem[] = [];
  for (const slice of (await readWindow(context, entry)).slices) {
    const isOpen = slice.state === 'staged' || Boolean(slice.unconfirmed);
    const delivery = isOpen ? await ledger.read<Delivery>(ledger.keys.delivery(entry.number, slice.id)) : undefined;
    const unsent = delivery?.files.filter((file) => !isSettled(file));
    if (!slice.result) undelivered.slices++;
    else if (isOpen) {
      undelivered.files += unsent?.length ?? slice.result.files;
      undelivered.bytes += unsent?.reduce((sum, { bytes }) => sum + bytes, 0) ?? slice.result.bytes;
    }
    problems.push(...sliceProblems(context, entry.number, slice, delivery));
  }
  return problems;
}

/** What is planned, delivered and stuck, from the ledger alone. */
export async function inspect(context: LedgerContext): Promise<JobStatus> {
  const head = await context.ledger.head();
  const { position, lastPlan, cursorKind, timezone = 'UTC' } = head;
  const open = head.open.filter(({ state }) => state !== 'unconfirmed');
  const oldestNext = open.find(({ kind }) => kind === 'next');
  const deliveredTo = oldestNext ? oldestNext.from : position;
  const deliveredAt = deliveredTo && cursorKind !== 'number' ? toDateTime(deliveredTo, timezone).toMillis() : undefined;
  const status: JobStatus = {
    ...parseMemberName(context.job.name),
    position,
    deliveredTo,
    lagSeconds:
      deliveredAt === undefined ? undefined : Math.max(0, Math.round((context.worker.now() - deliveredAt) / 1000)),
    paused: head.paused ?? false,
    behind: head.behind ?? false,
    lastPlanAt: lastPlan && iso(lastPlan.at),
    heldBy: lastPlan?.heldBy,
    waitingRecords: lastPlan?.waiting,
    undelivered: { windows: open.length, slices: 0, files: 0, bytes: 0, since: open[0] && iso(open[0].openedAt) },
    parkedFiles: 0,
    unconfirmedFiles: 0,
    problems: headProblems(context, head),
    losses: head.losses?.map(({ at, message }) => ({ at: iso(at), message })) ?? [],
  };
  const detailed = new Set(head.open.filter((entry, index) => index < DETAILED_WINDOWS || entry.state !== 'staged'));
  for (const { files, bytes } of head.open.filter((entry) => !detailed.has(entry))) {
    status.undelivered.files += files;
    status.undelivered.bytes += bytes;
  }
  const found = (await pMap(detailed, (entry) => inspectWindow(context, entry, status), { concurrency: 16 })).flat();
  const filesAbout = (about: Problem['about']): number =>
    found.reduce((sum, one) => sum + (one.about === about ? (one.files?.length ?? 0) : 0), 0);
  status.parkedFiles = filesAbout('parked');
  status.unconfirmedFiles = filesAbout('unconfirmed');
  status.problems.push(...byCause(found));
  if (head.tables) {
    const inspectTable = async (table: string): Promise<JobStatus> => {
      const member = memberLedger(context, table);
      return inspect(member).catch((error) => ({
        ...status,
        table,
        problems: [{ about: 'plan', ...toFailure(error) }],
      }));
    };
    addTables(status, await pMap(head.tables, inspectTable, { concurrency: 16 }), new Set(head.retired));
  }
  return status;
}
