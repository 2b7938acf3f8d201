import { z } from 'zod';
import { duration, text, url } from '../../job/values.ts';
import { commonSourceKeys } from '../settings.ts';

/** The keys of any connection to PostgreSQL. */
export const postgresConnectionKeys = {
  url: url().describe('`postgres://user:password@host:5432/database`; add `?sslmode=require` for verified TLS.'),
  ca: text().optional().describe('The PEM text of a private CA, such as `${file:ca.pem}`. It turns TLS on.'),
  connectTimeout: duration().prefault('15s').describe('How long connecting and signing in may take.'),
  stallTimeout: duration().prefault('5m').describe('How long the server may send nothing while an answer is due.'),
};

export const postgresSettings = z
  .strictObject({
    type: z.literal('postgres').describe('A PostgreSQL table, view or query.'),
    ...postgresConnectionKeys,
    table: text().optional().describe('A table or view, as `name` or `schema.name`.'),
    query: text().optional().describe('A SELECT in place of `table`. `:name` stands for a parameter.'),
    key: z
      .union([text().transform((column) => [column]), z.array(text()).min(1)])
      .optional()
      .describe("The column or columns that tell rows apart. Default: a table's primary key or not-null unique index."),
    ...commonSourceKeys,
  })
  .refine(({ table, query }) => (table === undefined) !== (query === undefined), {
    path: ['table'],
    message: 'Give exactly one of table and query.',
  });

export type PostgresSettings = z.output<typeof postgresSettings>;
export type ConnectionSettings = z.output<z.ZodObject<typeof postgresConnectionKeys>>;
