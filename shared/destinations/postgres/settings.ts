import { z } from 'zod';
import { postgresConnectionKeys } from '../../postgres/settings.ts';
import { tableKeys } from '../sql/settings.ts';

export const postgresSettings = z.strictObject({
  type: z.literal('postgres').describe('Tables in PostgreSQL.'),
  ...postgresConnectionKeys,
  ...tableKeys,
});

export type PostgresSettings = z.output<typeof postgresSettings>;

export { tableNeeds as postgresNeeds } from '../sql/settings.ts';
