import { z } from 'zod';
import { FerryError, toFailure } from '../../errors.ts';
import { notify } from '../../operations/webhook.ts';
import type { Context } from '../../pipeline/context.ts';
import { type Planned, plan } from '../../pipeline/plan/index.ts';
import { inspect, type JobStatus } from '../../pipeline/status.ts';
import type { PlanTask } from '../../pipeline/tasks.ts';
import type { Invocation } from './invocation.ts';
import { logger } from './telemetry.ts';
import { hasMissedRun, type Tick, tasksOfTick } from './ticks.ts';

/** JSON has rounded a larger number before it gets here. */
const bound = z.union([z.string().trim().min(1), z.int().transform(String)], 'Give a time or a number, in quotes');

const requestSchema = z.strictObject({
  job: z.string(),
  from: bound.optional(),
  to: bound.optional(),
  parameters: z.record(z.string(), z.json()).optional(),
  id: z.string().min(1).max(200).optional(),
});

export interface Answer {
  job: string;
  window: Planned | null;
  /** Why there is no window. */
  reason?: string;
}

async function observe(invocation: Invocation, context: Context): Promise<JobStatus> {
  const { name } = context.job;
  const status = await inspect(context);
  const { timing } = invocation.deployment.job(name);
  const stopped =
    !status.paused && status.lastPlanAt && hasMissedRun(timing, Date.parse(status.lastPlanAt), Date.now());
  invocation.telemetry(name).status(status, !stopped);
  await notify(context, status).catch((error) => logger.error('failed', { job: name, failure: toFailure(error) }));
  return status;
}

/** Plans, then measures the job for its alarms. */
export async function planAndObserve(
  invocation: Invocation,
  task: PlanTask,
): Promise<{ planned: Planned | undefined; status: JobStatus }> {
  const context = await invocation.context(task.job);
  const planned = await plan(context, task);
  return { planned, status: await observe(invocation, context) };
}

export async function onTick(invocation: Invocation, tick: Tick): Promise<Answer> {
  const { deployment } = invocation;
  const { task, later } = tasksOfTick(deployment.job(tick.job).timing, tick, Date.now());
  const { queue } = await deployment.services();
  await Promise.all(later.map(([run, delayMs]) => queue.send([run], delayMs)));
  return { job: tick.job, window: (await planAndObserve(invocation, task)).planned ?? null };
}

function whyNoWindow({ paused, heldBy, problems }: JobStatus): string {
  const failure = problems.find(({ about }) => about === 'plan' || about === 'full');
  if (paused) return 'The job is paused.';
  if (failure) throw new FerryError(failure.kind ?? 'refused', failure.message, { next: failure.next ?? '' });
  return heldBy
    ? `The window is held back by ${heldBy.what}.`
    : 'Nothing is new, or earlier windows are still being read.';
}

/** `serverless invoke`. */
export async function onRequest(invocation: Invocation, event: unknown): Promise<Answer> {
  const { data, error } = requestSchema.safeParse(event);
  if (!data) {
    throw new FerryError('usage', `The request is wrong:\n${z.prettifyError(error)}\n`, {
      next: 'Send {"job":"NAME"} for the next window, or {"job":"NAME","from":"…","to":"…"} for a manual one.',
    });
  }
  const { job, id = invocation.id, ...range } = data;
  const manual = Object.keys(range).length > 0;
  const task: PlanTask = { type: 'plan', job, id, open: manual ? { id, ...range } : 'next', redrive: 'all' };
  const { planned, status } = await planAndObserve(invocation, task);
  if (planned) return { job, window: planned };
  return { job, window: null, reason: manual ? 'The range holds no record.' : whyNoWindow(status) };
}
