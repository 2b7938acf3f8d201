import type { Source, SourceOptions } from '../source.ts';
import { parseTemplate } from '../sql/parameters.ts';
import { sqlSource } from '../sql/source.ts';
import { checkRelation } from './check.ts';
import { toField } from './columns.ts';
import { horizonOf } from './horizon.ts';
import { lexicon } from './query.ts';
import { readRows } from './read.ts';
import { PostgresRelation } from './relation.ts';
import type { Database } from './session.ts';
import type { PostgresSettings } from './settings.ts';
import { loadSubject } from './subject.ts';

export function sourceOn(
  database: Database,
  settings: PostgresSettings,
  options: SourceOptions,
): Omit<Source, 'close'> {
  const query = settings.query === undefined ? undefined : parseTemplate(settings.query, lexicon);
  return sqlSource({
    async load() {
      const subject = await database.transaction((open) =>
        loadSubject(open, database.schema, settings, query, options.cursor?.field),
      );
      return new PostgresRelation(database, subject, settings.parameters);
    },
    toField,
    horizon: (relation, memo) => horizonOf(relation, options, memo),
    read: readRows,
    check: (relation) => checkRelation(relation, settings, options),
  });
}
