import { z } from 'zod';
import { tablesSetting } from '../../job/tables.ts';
import { text } from '../../job/values.ts';
import { postgresConnectionKeys } from '../../postgres/settings.ts';
import { commonSourceKeys } from '../settings.ts';

export const postgresSettings = z
  .strictObject({
    type: z.literal('postgres').describe('A PostgreSQL table, view or query.'),
    ...postgresConnectionKeys,
    table: text().optional().describe('A table or view, as `name` or `schema.name`.'),
    query: text().optional().describe('A SELECT in place of `table`. `:name` stands for a parameter.'),
    tables: tablesSetting().optional(),
    key: z
      .union([text().transform((column) => [column]), z.array(text()).min(1)])
      .optional()
      .describe("The column or columns that tell rows apart. Default: a table's primary key or not-null unique index."),
    ...commonSourceKeys,
  })
  .refine(({ table, query, tables }) => [table, query, tables].filter(Boolean).length === 1, {
    path: ['table'],
    message: 'Give exactly one of table, query and tables.',
  })
  .refine(({ key, tables }) => !(key && tables), {
    path: ['key'],
    message: 'With tables, give each table its own key.',
  });

export type PostgresSettings = z.output<typeof postgresSettings>;
