import type { Batch } from '../../batch.ts';
import type { Finding } from '../../finding.ts';
import type { CsvBatch } from '../../formats/output.ts';
import type { Json } from '../../json.ts';
import type { Field, Horizon, ReadOptions, Scope, Source } from '../source.ts';
import { cutScope } from './cut.ts';
import { countRows } from './relation.ts';
import { ColumnsChanged, type DescribedRelation, SCHEMA_LIFE_MS } from './subject.ts';
import { tallyScopes } from './tally.ts';

export interface Dialect<Relation extends DescribedRelation> {
  load(): Promise<Relation>;
  toField(column: Relation['subject']['columns'][number]): Field;
  horizon(relation: Relation, memo: Json | undefined): Promise<Horizon>;
  read(relation: Relation, scope: Scope, options: ReadOptions): AsyncIterable<Batch>;
  check(relation: Relation): Promise<Finding[]>;
}

export function sqlSource<Relation extends DescribedRelation>(dialect: Dialect<Relation>): Omit<Source, 'close'> {
  let known: { relation: Promise<Relation>; at: number } | undefined;

  function load(): Promise<Relation> {
    return dialect.load().catch((error) => {
      known = undefined;
      throw error;
    });
  }

  function current(): Promise<Relation> {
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
    fields: async () => (await current()).subject.columns.map(dialect.toField),
    horizon: async (memo) => dialect.horizon(await current(), memo),
    count: async (scope) => countRows(await current(), scope),
    async countMissing(scope) {
      const relation = await current();
      const { cursor, subject } = relation;
      if (!cursor || (subject.cursor?.notNull && !cursor.blank)) return 0;
      const missing = `${cursor.sql} is null${cursor.blank ? ` or ${cursor.sql} = ${cursor.blank}` : ''}`;
      const rows = await relation.select(scope, (from) => `select count(*) from ${from} where ${missing}`);
      return Number(rows[0]?.[0]);
    },
    cut: async (scope, size) => cutScope(await current(), scope, size),
    async *read(scope, readOptions): AsyncIterable<CsvBatch> {
      try {
        const relation = await current();
        const columns = readOptions.columns ?? relation.subject.columns.map(({ name }) => name);
        for await (const batch of dialect.read(relation, scope, readOptions)) yield { ...batch, columns };
      } catch (error) {
        if (error instanceof ColumnsChanged) known = undefined;
        throw error;
      }
    },
    tally: async (scopes) => tallyScopes(await current(), scopes),
    check: async () => dialect.check(await current()),
  };
}
