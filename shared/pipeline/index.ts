import type { Context } from './context.ts';
import { type Planned, plan } from './plan/index.ts';
import { slice } from './slice/index.ts';
import type { Task } from './tasks.ts';
import { upload } from './upload/index.ts';

export { type Context, type LedgerContext, openContext, openLedger } from './context.ts';
export { inspect, type JobStatus, type Problem } from './status.ts';
export { type Planned, plan, slice, upload };

/** A task that throws has not been noted in the ledger, and should be run again. */
export async function runTask(context: Context, task: Task): Promise<Planned | undefined> {
  if (task.type === 'plan') return plan(context, task);
  await (task.type === 'slice' ? slice(context, task) : upload(context, task));
  return undefined;
}
