import type { Catalog, Source, SourceOptions } from '../source.ts';
import { sqlSource } from '../sql/source.ts';
import { checkRelation } from './check.ts';
import { toField } from './columns.ts';
import { type Database, openDatabase } from './database.ts';
import { horizonOf } from './horizon.ts';
import { readRows } from './read.ts';
import { loadSubject, MysqlRelation } from './relation.ts';
import type { MysqlSettings } from './settings.ts';

function sourceOn(database: Database, settings: MysqlSettings, options: SourceOptions): Omit<Source, 'close'> {
  return sqlSource({
    async load() {
      const subject = await database.server.use((session) =>
        loadSubject(session, database, settings, options.cursor?.field),
      );
      return new MysqlRelation(database, subject);
    },
    toField,
    horizon: (relation, memo) => horizonOf(relation, options, memo),
    read: readRows,
    check: (relation) => checkRelation(relation, settings, options),
  });
}

export function openMysql(settings: MysqlSettings, options: SourceOptions): Source {
  const database = openDatabase(settings);
  return { ...sourceOn(database, settings, options), close: database.server.close };
}

export function openMysqlCatalog(settings: MysqlSettings): Catalog {
  const database = openDatabase(settings);
  return {
    tables: async () => (await Promise.all([database.schema.list(), database.transactions.share()]))[0],
    open: (table, key, options) => ({
      ...sourceOn(database, { ...settings, table, key }, options),
      close: async () => {},
    }),
    close: database.server.close,
  };
}
