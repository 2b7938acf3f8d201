import type { Problem } from './problems.ts';
import type { JobStatus } from './status.ts';

const NAMED_TABLES = 3;

/** A cause that several tables share, such as a server that is down, is told once. */
function sharedProblems(tables: JobStatus[]): Problem[] {
  const byCause = new Map<string, { problem: Problem; names: string[] }>();
  for (const { table = '', problems } of tables) {
    for (const problem of problems) {
      const cause = problem.about === 'outage' ? problem.about : problem.message;
      const entry = byCause.get(cause) ?? { problem, names: [] };
      byCause.set(cause, entry);
      entry.names.push(table);
    }
  }
  return Array.from(byCause.values(), ({ problem, names }) => {
    const more = names.length > NAMED_TABLES ? ` and ${names.length - NAMED_TABLES} more tables` : '';
    // One table's mistake is not the whole job's: the others ran.
    const kind = problem.kind === 'usage' && names.length < tables.length ? 'refused' : problem.kind;
    return { ...problem, kind, message: `${names.slice(0, NAMED_TABLES).join(', ')}${more}: ${problem.message}` };
  });
}

/** Sums a job's tables into its status. A table that the job no longer takes counts only while it has files to deliver. */
export function addTables(status: JobStatus, all: JobStatus[], retired: Set<string>): void {
  const tables = all.filter(
    ({ table = '', undelivered, unconfirmedFiles }) =>
      !retired.has(table) || undelivered.windows + unconfirmedFiles > 0,
  );
  const sum = (pick: (table: JobStatus) => number | undefined): number =>
    tables.reduce((total, table) => total + (pick(table) ?? 0), 0);
  const lags = tables.flatMap(({ lagSeconds, paused }) => (lagSeconds === undefined || paused ? [] : [lagSeconds]));
  Object.assign(status, {
    tables,
    lagSeconds: lags.length > 0 ? Math.max(...lags) : undefined,
    behind: tables.some(({ behind }) => behind),
    heldBy: tables.find(({ heldBy }) => heldBy)?.heldBy,
    waitingRecords: sum(({ waitingRecords }) => waitingRecords),
    undelivered: {
      windows: sum(({ undelivered }) => undelivered.windows),
      slices: sum(({ undelivered }) => undelivered.slices),
      files: sum(({ undelivered }) => undelivered.files),
      bytes: sum(({ undelivered }) => undelivered.bytes),
      since: tables.flatMap(({ undelivered }) => undelivered.since ?? []).sort()[0],
    },
    parkedFiles: sum(({ parkedFiles }) => parkedFiles),
    unconfirmedFiles: sum(({ unconfirmedFiles }) => unconfirmedFiles),
    problems: [...status.problems, ...sharedProblems(tables)],
  } satisfies Partial<JobStatus>);
}
