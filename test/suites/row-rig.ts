import { onTestFinished } from 'vitest';
import { destinationSettings, openRowDestination } from '../../shared/destinations/registry.ts';
import type { RowFile } from '../../shared/destinations/rows.ts';
import type { Database } from '../support/scratch.ts';

export const field = (name, type, more = {}) => ({ path: [name], type, ...more });
export const FIELDS = [field('id', 'integer'), field('v', 'integer')];

function rowFile(records, more: Partial<RowFile> & { number?: number; to?: string; second?: number }): RowFile {
  const { number = 1, seq = 1, to, second = number, ...rest } = more;
  const bytes = Buffer.from(records.map((one) => `${typeof one === 'string' ? one : JSON.stringify(one)}\n`).join(''));
  return {
    ...{ stream: 'job@1', sourceType: 'postgres', table: 'items', fields: FIELDS, key: ['id'], cursor: 'v' },
    window: { job: 'job', number, kind: 'next', to, time: new Date(second * 1000).toISOString(), values: {} },
    seq,
    records: records.length,
    async *bytes() {
      // Chunks that end inside lines and characters.
      const step = Math.max(7, bytes.length >> 4);
      for (let at = 0; at < bytes.length; at += step) yield bytes.subarray(at, at + step);
    },
    ...rest,
  };
}

/** A session of a table destination, with calls that take plain records. */
export async function tableRig(type: string, database: Database, settings = {}, timezone = 'UTC') {
  const parsed = destinationSettings.parse({ type, url: database.url, ...settings });
  const session = await (await openRowDestination(parsed, { timezone })).connect();
  onTestFinished(() => session.close());
  const rejected: { name: string; reason: string }[] = [];
  const options = { signal: new AbortController().signal, reject: async (records) => void rejected.push(...records) };
  return {
    database,
    rejected,
    apply: (records, more = {}) => session.apply(rowFile(records, more), options),
    settle: (more = {}, isLast = true) => session.settle?.(rowFile([], more), { ...options, isLast }),
    compare: (records, more = {}) => session.compare(rowFile(records, more)),
    check: (more = {}) => session.check(rowFile([], more)),
    rows: async (from = 'items') => (await database.sql(`select * from ${from} order by 1`)).map(Object.values),
  };
}
