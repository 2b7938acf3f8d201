import { MINUTE_MS, type Tick, WATCH_MS } from '../../shared/hosts/aws/ticks.ts';
import { awsCrons } from '../../shared/job/schedule.ts';
import type { DeployedJob } from '../jobs.ts';
import { arnOf, jobId, type Resources, type Stack } from './stack.ts';

export interface Trigger {
  expression: string;
  timezone: string;
  input: Tick;
}

function rateOf(ms: number): string {
  const [unit, size] = (
    [
      ['day', 1440],
      ['hour', 60],
    ] as const
  ).find(([, minutes]) => ms % (minutes * MINUTE_MS) === 0) ?? ['minute', 1];
  const count = ms / (size * MINUTE_MS);
  return `rate(${count} ${unit}${count === 1 ? '' : 's'})`;
}

/** The job's own schedule, and a watch where that alone would leave it unattended for too long. */
export function triggersOf({ name, outline: { schedule, timezone, firstDate } }: DeployedJob): Trigger[] {
  const trigger = (tick: Tick['tick'], expression: string): Trigger => ({
    expression,
    timezone,
    input: { job: name, tick, time: '<aws.scheduler.scheduled-time>' },
  });
  const watch = trigger('watch', rateOf(WATCH_MS));
  if (!schedule) return [watch];
  if ('cron' in schedule) return [...awsCrons(schedule).map((cron) => trigger('run', cron)), watch];
  // The scheduler knows no seconds, and takes no start in the past to count a rate from.
  if (schedule.rate % MINUTE_MS !== 0 || firstDate !== undefined) return [trigger('spread', rateOf(MINUTE_MS))];
  return [trigger('run', rateOf(schedule.rate)), ...(schedule.rate > WATCH_MS ? [watch] : [])];
}

/** The framework numbers schedule events, so that adding a job would rewrite the others' and restart their rates. */
export function scheduleResources(stack: Stack): Resources {
  const entries = stack.jobs.flatMap((job) =>
    triggersOf(job).map(({ expression, timezone, input }, index) => [
      jobId(job.name, input.tick === 'watch' ? 'Watch' : `Schedule${index + 1}`),
      {
        Type: 'AWS::Scheduler::Schedule',
        // A rate fires as soon as it is created, and its first run needs all of these.
        DependsOn: ['StagingBucket', 'PlanLogGroup'],
        Properties: {
          Description: `${stack.name}: ${input.tick} ${job.name}`,
          ScheduleExpression: expression,
          ScheduleExpressionTimezone: timezone,
          FlexibleTimeWindow: { Mode: 'OFF' },
          Target: { Arn: arnOf('PlanLambdaFunction'), RoleArn: arnOf('SchedulerRole'), Input: JSON.stringify(input) },
        },
      },
    ]),
  );
  return Object.fromEntries(entries);
}
