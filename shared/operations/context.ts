import { FerryError } from '../errors.ts';
import { processWorker } from '../hosts/worker.ts';
import { tablesOf } from '../job/members.ts';
import type { Job } from '../job/schema.ts';
import type { Store } from '../ledger/store.ts';
import { type Context, type LedgerContext, memberLedger, openContext, openLedger } from '../pipeline/context.ts';
import { findTables } from '../pipeline/plan/tables.ts';

export function ledgerOf(job: LedgerContext['job'], store: Store): LedgerContext {
  return openLedger(job, store, processWorker());
}

function refuseTable(table: string, known: string[]): never {
  throw new FerryError('usage', `"${table}" is not one of the job's tables.`, {
    next: known.length > 0 ? `Name one such as ${known.slice(0, 5).join(', ')}.` : 'Leave out --table.',
  });
}

/** The job's ledger and then those of the tables that it has run, or that of `table` alone. */
export async function ledgersOf(
  job: LedgerContext['job'],
  store: Store,
  table?: string,
): Promise<[LedgerContext, ...LedgerContext[]]> {
  const root = ledgerOf(job, store);
  const { tables = [] } = await root.ledger.head();
  if (table === undefined) return [root, ...tables.map((name) => memberLedger(root, name))];
  return tables.includes(table) ? [memberLedger(root, table)] : refuseTable(table, tables);
}

/** What reads from the source: each of the job's tables, or `table` alone, or the job itself if it lists none. */
export async function membersOf(context: Context, table: string | undefined): Promise<Context[]> {
  if (!tablesOf(context.job)) return table === undefined ? [context] : refuseTable(table, []);
  const { chosen, error } = await findTables(context);
  if (table !== undefined) return chosen.includes(table) ? [context.member(table)] : refuseTable(table, chosen);
  if (error) throw error;
  return chosen.map((name) => context.member(name));
}

/** For work that looks or steers but runs no task: whatever it opens in the ledger waits for the next run. */
export async function withContext<T>(job: Job, store: Store, work: (context: Context) => Promise<T>): Promise<T> {
  const queue = { announcesCommits: false, send: async (): Promise<void> => {} };
  const context = openContext({ job, store, queue, worker: processWorker(), report: () => {} });
  try {
    return await work(context);
  } finally {
    await context.close();
  }
}
