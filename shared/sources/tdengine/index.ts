import { Client } from '../../tdengine/client.ts';
import { listTables, PROGRESS_TABLE, requireDatabase } from '../../tdengine/schema.ts';
import type { Catalog } from '../source.ts';
import { ROW_TIME, type TdengineSettings } from './settings.ts';
import { sourceOn } from './source.ts';

/** Child tables are not listed: they are read together, through their super table. */
export function openTdengineCatalog(settings: TdengineSettings): Catalog {
  const client = new Client(settings);
  return {
    async tables() {
      const names = await listTables(client, await requireDatabase(client));
      return names
        .filter((name) => name !== PROGRESS_TABLE)
        .sort()
        .map((name) => ({ name, cursor: ROW_TIME }));
    },
    open: (table, _key, options) => sourceOn(client, table, options),
    close: async () => client.close(),
  };
}
