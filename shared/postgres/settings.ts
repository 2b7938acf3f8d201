import type { z } from 'zod';
import { duration, text, url } from '../job/values.ts';

/** The keys of any connection to PostgreSQL. */
export const postgresConnectionKeys = {
  url: url().describe('`postgres://user:password@host:5432/database`; add `?sslmode=require` for verified TLS.'),
  ca: text().optional().describe('The PEM text of a private CA, such as `${file:ca.pem}`. It turns TLS on.'),
  connectTimeout: duration().prefault('15s').describe('How long connecting and signing in may take.'),
  stallTimeout: duration().prefault('5m').describe('How long the server may send nothing while an answer is due.'),
};

export type ConnectionSettings = z.output<z.ZodObject<typeof postgresConnectionKeys>>;
