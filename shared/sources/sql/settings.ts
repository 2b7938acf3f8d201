import type { z } from 'zod';
import { tablesSetting } from '../../job/tables.ts';
import { text, textList } from '../../job/values.ts';
import { commonSourceKeys } from '../settings.ts';

/** The keys that say what a SQL source reads. */
export const sqlSourceKeys = {
  table: text().optional().describe('A table or view, as `name` or `schema.name`.'),
  query: text().optional().describe('A SELECT in place of `table`. `:name` stands for a parameter.'),
  tables: tablesSetting().optional(),
  key: textList()
    .optional()
    .describe("The column or columns that tell rows apart. Default: a table's primary key or not-null unique index."),
  ...commonSourceKeys,
};

export function checkSqlSource(
  { table, query, tables, key }: Partial<Record<'table' | 'query' | 'tables' | 'key', unknown>>,
  context: z.RefinementCtx,
): void {
  if ([table, query, tables].filter(Boolean).length !== 1) {
    context.addIssue({ code: 'custom', path: ['table'], message: 'Give exactly one of table, query and tables.' });
  }
  if (key && tables) {
    context.addIssue({ code: 'custom', path: ['key'], message: 'With tables, give each table its own key.' });
  }
}
