import { z } from 'zod';
import { duration, secret, text, url } from '../job/values.ts';

const isAddress = (value: string): boolean => /^https?:\/\//i.test(value) && URL.canParse(value);

/** How to reach a TDengine database. */
export const tdengineConnectionKeys = {
  url: url()
    .refine(isAddress, 'must look like http://host:6041, the address of taosAdapter.')
    .describe('The REST interface, such as http://host:6041. It may hold user:password@.'),
  database: text()
    .regex(/^[^`.\p{Cc}]+$/u, 'must be a name with no dot or backquote.')
    .describe('The database, in its own letter case.'),
  username: text().optional().describe('The user. Default: the one in `url`, or root.'),
  password: secret().optional().describe('The password, unless `url` holds it.'),
  ca: text()
    .regex(/-----BEGIN/, 'must be the PEM text itself, such as ${file:ca.pem}.')
    .optional()
    .describe('A private certificate authority in PEM form, such as ${file:ca.pem}.'),
  stallTimeout: duration()
    .pipe(z.number().min(100).max(3_600_000))
    .prefault('5m')
    .describe('How long the server may be silent before a request fails.'),
};

export type ConnectionSettings = z.output<z.ZodObject<typeof tdengineConnectionKeys>> & { connections: number };

export function checkConnection({ url, password }: ConnectionSettings, context: z.RefinementCtx): void {
  if (password !== undefined || !isAddress(url) || new URL(url).password) return;
  context.addIssue({ code: 'custom', path: ['password'], message: 'Give the password, here or in url.' });
}
