import type { Task } from '../pipeline/tasks.ts';

// The template and the functions both derive resource names from these, so the environment holds only plain text
// and means the same under `serverless offline` and `invoke local`.

/** A function, the queue that feeds it and the type of task that it runs share one name. */
export type Step = Task['type'];
export const STEPS: Step[] = ['plan', 'slice', 'upload'];

export const METRIC_NAMESPACE = 'Ferry';

/** `deployment` is `SERVICE-STAGE`. */
export const queueName = (deployment: string, step: Step): string => `${deployment}-${step}`;

export const defaultBucketName = (deployment: string, account: string, region: string): string =>
  `${deployment.toLowerCase()}-${account}-${region}`;
