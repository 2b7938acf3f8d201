import { fileURLToPath } from 'node:url';
import type { ExportSpec } from './export-case.ts';
import { lineReader } from './output.ts';

/** Runs a hook that changes two fields, and accepts only records that show both changes. */
export const hooked: Pick<ExportSpec, 'job' | 'read'> = {
  job: { hooks: fileURLToPath(new URL('./change-two-fields.ts', import.meta.url)) },
  read: lineReader((line) => {
    const { id, account, kind } = JSON.parse(line);
    return /^\d{8} [A-Z]+$/.test(`${account} ${kind}`) ? id : Number.NaN;
  }),
};

export const sameChangeInElasticdump =
  '--transform=const t = doc._source; t.account = t.account.slice(4); t.kind = t.kind.toUpperCase()';
