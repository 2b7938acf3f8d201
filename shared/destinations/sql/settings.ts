import { z } from 'zod';
import { flag, integer, text, textList } from '../../job/values.ts';
import { keepsTablesApart } from '../columns.ts';
import { needsName, type RowNeeds } from '../rows.ts';
import { commonDestinationKeys } from '../settings.ts';

/** The keys that the PostgreSQL and MySQL destinations share. */
export const tableKeys = {
  table: text()
    .refine((name) => !/[{}]/.test(name.replaceAll('{table}', '')), 'takes no placeholder but {table}.')
    .default('{table}')
    .describe("The target table, as `name` or `schema.name`. `{table}` is the source table's name."),
  mode: z
    .enum(['upsert', 'insert'])
    .default('upsert')
    .describe('`upsert` inserts or updates by key. `insert` only adds rows, and skips those whose key is there.'),
  key: textList()
    .optional()
    .describe("The columns that tell the target's rows apart. Default: its primary key, or else the source's key."),
  insertOnly: textList().optional().describe('Columns that are set when a row is inserted, and never updated.'),
  createTables: flag().default(false).describe("Creates a missing table, with the source's columns and key."),
  batchSize: integer(1, 1_000_000).default(50_000).describe('The records in one transaction.'),
  connections: commonDestinationKeys.connections,
};

export type TableSettings = z.output<z.ZodObject<typeof tableKeys>>;

export function tableNeeds({ table, mode, key, createTables, batchSize }: TableSettings): RowNeeds {
  return {
    inOrder: true,
    readsAhead: mode === 'upsert',
    settles: true,
    // A table that is missing is first looked for in any letter case.
    foldsCase: createTables,
    batchSize,
    rules: (supply) => [
      needsName('table', table.includes('{table}'), supply),
      // Rows may be appended to a table that is there and has no key.
      keepsTablesApart(table, !key && (mode === 'upsert' || createTables), supply),
      [
        'key',
        // A table that is there may have a primary key among the fields.
        mode === 'upsert' && !key && (supply.isText || (createTables && supply.keyless)),
        'is needed, since these records have no key of their own. To append them, set destination.mode: insert.',
      ],
    ],
  };
}
