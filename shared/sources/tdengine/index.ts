import type { Catalog, Source, SourceOptions } from '../source.ts';
import type { TdengineSettings } from './settings.ts';

export declare function openTdengine(settings: TdengineSettings, options: SourceOptions): Source;

export declare function openTdengineCatalog(settings: TdengineSettings, timezone: string): Catalog;
