import { z } from 'zod';
import { commonSourceKeys } from '../settings.ts';

export const tdengineSettings = z.strictObject({
  type: z.literal('tdengine'),
  ...commonSourceKeys,
});

export type TdengineSettings = z.output<typeof tdengineSettings>;
