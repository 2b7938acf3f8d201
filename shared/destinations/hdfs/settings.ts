import { z } from 'zod';
import { commonDestinationKeys } from '../settings.ts';

export const hdfsSettings = z.strictObject({
  type: z.literal('hdfs'),
  ...commonDestinationKeys,
});

export type HdfsSettings = z.output<typeof hdfsSettings>;
