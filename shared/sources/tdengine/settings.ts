import { z } from 'zod';
import { tablesSetting } from '../../job/tables.ts';
import { checkConnection, tdengineConnectionKeys } from '../../tdengine/settings.ts';
import { commonSourceKeys } from '../settings.ts';

/** TDengine's own name for the first column of any table. */
export const ROW_TIME = '_rowts';

export const tdengineSettings = z
  .strictObject({
    type: z.literal('tdengine').describe("A TDengine database's super tables and plain tables."),
    ...tdengineConnectionKeys,
    tables: tablesSetting().prefault('*'),
    ...commonSourceKeys,
  })
  .superRefine(checkConnection)
  .refine(({ tables }) => tables.every(({ key }) => !key), {
    path: ['tables'],
    message: "Leave key out: a point is told by its table, its time and the table's composite key.",
  });

export type TdengineSettings = z.output<typeof tdengineSettings>;
