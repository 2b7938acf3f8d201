import { slice } from '../shared/pipeline/slice/index.ts';
import { createQueueHandler } from './handler.ts';

export const handler = createQueueHandler('slice', async (invocation, task) =>
  slice(await invocation.context(task.job), task),
);
