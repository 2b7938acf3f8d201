import { z } from 'zod';
import { mysqlConnectionKeys } from '../../mysql/settings.ts';
import { tableKeys } from '../sql/settings.ts';

export const mysqlSettings = z.strictObject({
  type: z.literal('mysql').describe('Tables in MySQL or MariaDB.'),
  ...mysqlConnectionKeys,
  ...tableKeys,
});

export type MysqlSettings = z.output<typeof mysqlSettings>;

export { tableNeeds as mysqlNeeds } from '../sql/settings.ts';
