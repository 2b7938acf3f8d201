import { z } from 'zod';
import { commonSourceKeys } from '../settings.ts';

export const mysqlSettings = z.strictObject({
  type: z.literal('mysql'),
  ...commonSourceKeys,
});

export type MysqlSettings = z.output<typeof mysqlSettings>;
