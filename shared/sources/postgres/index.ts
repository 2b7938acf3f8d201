import type { Source, SourceOptions } from '../source.ts';
import { cutScope } from '../sql/cut.ts';
import { parseTemplate } from '../sql/parameters.ts';
import { countRows } from '../sql/relation.ts';
import { tallyScopes } from '../sql/tally.ts';
import { loadCatalog } from './catalog.ts';
import { checkRelation } from './check.ts';
import { toField } from './columns.ts';
import { horizonOf } from './horizon.ts';
import { lexicon } from './query.ts';
import { ColumnsChanged, readRows } from './read.ts';
import { PostgresRelation } from './relation.ts';
import { Database } from './session.ts';
import type { PostgresSettings } from './settings.ts';

/** A process that lives long sees a changed key or constraint after this long. A read always checks the columns. */
const CATALOG_LIFE_MS = 10_000;

export function openPostgres(settings: PostgresSettings, options: SourceOptions): Source {
  const query = settings.query === undefined ? undefined : parseTemplate(settings.query, lexicon);
  const database = new Database(settings, options.timezone);
  let known: { relation: Promise<PostgresRelation>; at: number } | undefined;

  async function load(): Promise<PostgresRelation> {
    try {
      const catalog = await database.transaction((open) => loadCatalog(open, settings, query, options.cursor?.field));
      return new PostgresRelation(database, catalog, settings.parameters);
    } catch (error) {
      known = undefined;
      throw error;
    }
  }

  function current(): Promise<PostgresRelation> {
    if (!known || performance.now() - known.at > CATALOG_LIFE_MS) known = { relation: load(), at: performance.now() };
    return known.relation;
  }

  return {
    async describe() {
      const { cursor, key, catalog } = await current();
      return { cursorKind: cursor?.kind, identity: catalog.identity, keyed: key.length > 0, shapes: ['json', 'csv'] };
    },
    fields: async () => (await current()).catalog.columns.map(toField),
    horizon: async (memo) => horizonOf(await current(), options, memo),
    count: async (scope) => countRows(await current(), scope),
    async countMissing(scope) {
      const relation = await current();
      const { cursor } = relation.catalog;
      if (!cursor || cursor.notNull) return 0;
      const rows = await relation.select(scope, (from) => `select count(*) from ${from} where ${cursor.sql} is null`);
      return Number(rows[0]?.[0]);
    },
    cut: async (scope, size) => cutScope(await current(), scope, size),
    async *read(scope, readOptions) {
      try {
        yield* readRows(await current(), scope, readOptions);
      } catch (error) {
        if (error instanceof ColumnsChanged) known = undefined;
        throw error;
      }
    },
    tally: async (scopes) => tallyScopes(await current(), scopes),
    check: async () => checkRelation(await current(), settings, options),
    close: async () => (database.server.pool.ending ? undefined : database.server.pool.end()),
  };
}
