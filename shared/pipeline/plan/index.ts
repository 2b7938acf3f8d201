import { toFailure } from '../../errors.ts';
import type { WindowInfo } from '../../formats/output.ts';
import type { PlanNotes } from '../../ledger/records.ts';
import { type Context, reportFailure } from '../context.ts';
import type { PlanTask } from '../tasks.ts';
import { planManual } from './manual.ts';
import { countLeftOut, isStagingFull, planNext } from './next.ts';
import { prune } from './prune.ts';
import { recheck } from './recheck.ts';
import { redrive } from './redrive.ts';

/** A window as `plan` left it. `records` is an estimate. */
export interface Planned extends WindowInfo {
  slices: number;
  records: number;
}

/**
 * Sends unfinished work again, opens a window and tidies up. Returns the window, if there was anything to export.
 * A manual window that cannot be planned throws; any other failure to plan is noted in the ledger.
 */
export async function plan(context: Context, task: PlanTask): Promise<Planned | undefined> {
  const head = await redrive(context, task.redrive);
  if (typeof task.open === 'object') return planManual(context, task.open);
  if (task.open === 'none') return undefined;
  // Pruning comes first: it frees the space that a full disk needs for all else.
  await prune(context, head);
  if (head.paused || (task.open === 'behind' && !head.behind)) return undefined;

  const notes: PlanNotes = { at: context.worker.now() };
  let planned: Planned | undefined;
  try {
    ({ planned, heldBy: notes.heldBy } = await planNext(context, head, task));
    const [leftOut] = await Promise.all([countLeftOut(context), recheck(context, head)]);
    Object.assign(notes, leftOut);
  } catch (error) {
    if (context.worker.signal.aborted) return planned;
    notes.failure = toFailure(error);
    await reportFailure(context, { step: 'plan', failure: notes.failure });
  }
  await context.ledger.editHead((current) => {
    current.lastPlan = { ...notes, full: !planned && isStagingFull(current, context.job.staging.maxBytes) };
  });
  return planned;
}
