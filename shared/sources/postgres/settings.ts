import { z } from 'zod';
import { url } from '../../job/values.ts';
import { commonSourceKeys } from '../settings.ts';

export const postgresSettings = z.strictObject({
  type: z.literal('postgres'),
  url: url(),
  ...commonSourceKeys,
});
