import type { z } from 'zod';
import { url } from '../job/values.ts';
import { postgresConnectionKeys } from '../postgres/settings.ts';

/** The keys of any connection to MySQL or MariaDB. */
export const mysqlConnectionKeys = {
  ...postgresConnectionKeys,
  url: url().describe('`mysql://user:password@host:3306/database`; add `?sslmode=require` for verified TLS.'),
};

export type ConnectionSettings = z.output<z.ZodObject<typeof mysqlConnectionKeys>>;
