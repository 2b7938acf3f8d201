import { processWorker } from '../hosts/worker.ts';
import type { Job } from '../job/schema.ts';
import type { Store } from '../ledger/store.ts';
import { type Context, type LedgerContext, openContext, openLedger } from '../pipeline/context.ts';

export function ledgerOf(job: LedgerContext['job'], store: Store): LedgerContext {
  return openLedger(job, store, processWorker());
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
