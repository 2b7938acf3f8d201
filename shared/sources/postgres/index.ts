import type { Catalog, Source, SourceOptions } from '../source.ts';
import { parentsFirst, proposeCursor } from '../sql/tables.ts';
import { Database } from './session.ts';
import type { PostgresSettings } from './settings.ts';
import { sourceOn } from './source.ts';

export function openPostgres(settings: PostgresSettings, options: SourceOptions): Source {
  const database = new Database(settings, options.timezone);
  return { ...sourceOn(database, settings, options), close: () => database.close() };
}

export function openPostgresCatalog(settings: PostgresSettings, timezone: string): Catalog {
  const database = new Database(settings, timezone);
  return {
    async tables() {
      const tables = await database.transaction((transaction) => database.schema.list(transaction));
      const byOid = new Map(tables.map((table) => [table.oid, table]));
      return parentsFirst(tables, ({ parents }) => parents.flatMap((oid) => byOid.get(oid) ?? [])).map((table) => ({
        name: table.shortName,
        key: table.key ?? undefined,
        cursor: proposeCursor(table),
      }));
    },
    open: (table, key, options) => ({
      ...sourceOn(database, { ...settings, table, key }, options),
      close: async () => {},
    }),
    close: () => database.close(),
  };
}
