import { z } from 'zod';
import { postgresConnectionKeys } from '../../postgres/settings.ts';
import { checkSqlSource, sqlSourceKeys } from '../sql/settings.ts';

export const postgresSettings = z
  .strictObject({
    type: z.literal('postgres').describe('A PostgreSQL table, view or query.'),
    ...postgresConnectionKeys,
    ...sqlSourceKeys,
  })
  .superRefine(checkSqlSource);

export type PostgresSettings = z.output<typeof postgresSettings>;
