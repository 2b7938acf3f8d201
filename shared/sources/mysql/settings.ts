import { z } from 'zod';
import { mysqlConnectionKeys } from '../../mysql/settings.ts';
import { checkSqlSource, sqlSourceKeys } from '../sql/settings.ts';

export const mysqlSettings = z
  .strictObject({
    type: z.literal('mysql').describe('A MySQL or MariaDB table, view or query.'),
    ...mysqlConnectionKeys,
    ...sqlSourceKeys,
  })
  .superRefine(checkSqlSource);

export type MysqlSettings = z.output<typeof mysqlSettings>;
