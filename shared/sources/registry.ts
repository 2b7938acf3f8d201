import { z } from 'zod';
import { elasticsearchSettings } from './elasticsearch/settings.ts';
import { fileSettings } from './file/settings.ts';
import { mysqlSettings } from './mysql/settings.ts';
import { postgresSettings } from './postgres/settings.ts';
import type { Catalog, Source, SourceOptions } from './source.ts';
import { ROW_TIME, tdengineSettings } from './tdengine/settings.ts';

export const sourceSettings = z.discriminatedUnion('type', [
  elasticsearchSettings,
  postgresSettings,
  mysqlSettings,
  fileSettings,
  tdengineSettings,
]);
export type SourceSettings = z.output<typeof sourceSettings>;

/** The `cursor.field` of a job that names none, by the type of its source. */
export const defaultCursors = new Map<unknown, string>([['tdengine', ROW_TIME]]);

/** An adapter and its driver load only when a job uses them. */
export async function openSource(settings: SourceSettings, options: SourceOptions): Promise<Source> {
  switch (settings.type) {
    case 'elasticsearch':
      return (await import('./elasticsearch/index.ts')).openElasticsearch(settings, options);
    case 'postgres':
      return (await import('./postgres/index.ts')).openPostgres(settings, options);
    case 'mysql':
      return (await import('./mysql/index.ts')).openMysql(settings, options);
    case 'file':
      return (await import('./file/index.ts')).openFile(settings, options);
    default:
      throw new Error(`A ${settings.type} source is opened by its tables.`);
  }
}

/** For a source with `tables`. */
export async function openCatalog(settings: SourceSettings, timezone: string): Promise<Catalog> {
  switch (settings.type) {
    case 'postgres':
      return (await import('./postgres/index.ts')).openPostgresCatalog(settings, timezone);
    case 'mysql':
      return (await import('./mysql/index.ts')).openMysqlCatalog(settings);
    case 'tdengine':
      return (await import('./tdengine/index.ts')).openTdengineCatalog(settings);
    default:
      throw new Error(`A ${settings.type} source has no tables.`);
  }
}
