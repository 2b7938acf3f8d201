import { z } from 'zod';
import { url } from '../../job/values.ts';
import { commonSourceKeys } from '../settings.ts';

export const elasticsearchSettings = z.strictObject({
  type: z.literal('elasticsearch'),
  url: url(),
  ...commonSourceKeys,
});
