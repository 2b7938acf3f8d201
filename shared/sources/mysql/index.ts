import type { Catalog, Source, SourceOptions } from '../source.ts';
import type { MysqlSettings } from './settings.ts';

export declare function openMysql(settings: MysqlSettings, options: SourceOptions): Source;

export declare function openMysqlCatalog(settings: MysqlSettings, timezone: string): Catalog;
