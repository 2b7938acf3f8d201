import { z } from 'zod';
import { elasticsearchSettings } from './elasticsearch/settings.ts';
import { postgresSettings } from './postgres/settings.ts';
import type { Catalog, Source, SourceOptions } from './source.ts';

export const sourceSettings = z.discriminatedUnion('type', [elasticsearchSettings, postgresSettings]);
export type SourceSettings = z.output<typeof sourceSettings>;

/** An adapter and its driver load only when a job uses them. */
export async function openSource(settings: SourceSettings, options: SourceOptions): Promise<Source> {
  switch (settings.type) {
    case 'elasticsearch':
      return (await import('./elasticsearch/index.ts')).openElasticsearch(settings, options);
    case 'postgres':
      return (await import('./postgres/index.ts')).openPostgres(settings, options);
  }
}

/** For a source with `tables`. */
export async function openCatalog(settings: SourceSettings, _timezone: string): Promise<Catalog> {
  throw new Error(`A ${settings.type} source has no tables.`);
}
