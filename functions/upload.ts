import { upload } from '../shared/pipeline/upload/index.ts';
import { createQueueHandler } from './handler.ts';

export const handler = createQueueHandler('upload', async (invocation, task) =>
  upload(await invocation.context(task.job), task),
);
