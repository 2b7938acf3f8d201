import { z } from 'zod';
import { commonSourceKeys } from '../settings.ts';

export const fileSettings = z.strictObject({
  type: z.literal('file'),
  ...commonSourceKeys,
});

export type FileSettings = z.output<typeof fileSettings>;
