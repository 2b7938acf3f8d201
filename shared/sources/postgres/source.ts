import type { Source, SourceOptions } from '../source.ts';
import { cutScope } from '../sql/cut.ts';
import { parseTemplate } from '../sql/parameters.ts';
import { countRows } from '../sql/relation.ts';
import { tallyScopes } from '../sql/tally.ts';
import { checkRelation } from './check.ts';
import { toField } from './columns.ts';
import { horizonOf } from './horizon.ts';
import { lexicon } from './query.ts';
import { ColumnsChanged, readRows } from './read.ts';
import { PostgresRelation } from './relation.ts';
import { SCHEMA_LIFE_MS } from './schema.ts';
import type { Database } from './session.ts';
import type { PostgresSettings } from './settings.ts';
import { loadSubject } from './subject.ts';

export function sourceOn(
  database: Database,
  settings: PostgresSettings,
  options: SourceOptions,
): Omit<Source, 'close'> {
  const query = settings.query === undefined ? undefined : parseTemplate(settings.query, lexicon);
  let known: { relation: Promise<PostgresRelation>; at: number } | undefined;

  async function load(): Promise<PostgresRelation> {
    try {
      const subject = await database.transaction((open) =>
        loadSubject(open, database.schema, settings, query, options.cursor?.field),
      );
      return new PostgresRelation(database, subject, settings.parameters);
    } catch (error) {
      known = undefined;
      throw error;
    }
  }

  function current(): Promise<PostgresRelation> {
    if (!known || performance.now() - known.at > SCHEMA_LIFE_MS) known = { relation: load(), at: performance.now() };
    return known.relation;
  }

  return {
    async describe() {
      const { cursor, key, subject } = await current();
      return {
        cursorKind: cursor?.kind,
        identity: subject.identity,
        keyed: key.length > 0,
        key: key.length > 0 ? subject.key.map(({ name }) => name) : undefined,
        shapes: ['json', 'csv'],
      };
    },
    fields: async () => (await current()).subject.columns.map(toField),
    horizon: async (memo) => horizonOf(await current(), options, memo),
    count: async (scope) => countRows(await current(), scope),
    async countMissing(scope) {
      const relation = await current();
      const { cursor } = relation.subject;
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
  };
}
