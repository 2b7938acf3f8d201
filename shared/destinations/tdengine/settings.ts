import { z } from 'zod';
import { integer, text, textList } from '../../job/values.ts';
import { checkConnection, tdengineConnectionKeys } from '../../tdengine/settings.ts';
import { keepsTablesApart } from '../columns.ts';
import { needsName, type RowNeeds } from '../rows.ts';
import { commonDestinationKeys } from '../settings.ts';

export const tdengineSettings = z
  .strictObject({
    type: z.literal('tdengine').describe('A TDengine 3 database. It and its tables are created where missing.'),
    ...tdengineConnectionKeys,
    table: text()
      .refine((name) => !/[{}.`]/.test(name.replaceAll('{table}', '')), 'takes no dot, and no placeholder but {table}.')
      .default('{table}')
      .describe("The super table or plain table. `{table}` is the source table's name."),
    time: text()
      .optional()
      .describe("The field for the table's first column. Default: a time in the source's key, or else the cursor."),
    childTable: text().optional().describe("The field that names a record's child table. Default: `tbname`."),
    key: textList()
      .optional()
      .describe("The fields that tell records apart, so that a second one is an update. Default: the source's key."),
    tags: textList()
      .optional()
      .describe("The fields that a new super table has as tags. Default: a TDengine source's own."),
    precision: z
      .enum(['ms', 'us', 'ns'])
      .optional()
      .describe("The precision of a new database. Default: a TDengine source's own, and `us` for other sources."),
    batchSize: integer(1, 1_000_000).default(50_000).describe('The records in one staged file.'),
    connections: commonDestinationKeys.connections,
  })
  .superRefine(checkConnection);

export type TdengineSettings = z.output<typeof tdengineSettings>;

export function tdengineNeeds({ table, key, batchSize }: TdengineSettings): RowNeeds {
  return {
    inOrder: true,
    readsAhead: false,
    takesSchema: true,
    batchSize,
    rules: (supply) => [
      // Files that were exported with `files.schema` name their tables.
      needsName('table', table.includes('{table}') && supply.sourceType !== 'file', supply),
      keepsTablesApart(table, !key, supply),
      [
        'type',
        supply.isText,
        'A point needs a time, and a line of text has none. Set source.format: json, or add a hook.',
      ],
    ],
  };
}
