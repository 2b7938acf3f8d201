import type { RowDestination, RowOptions } from '../rows.ts';
import type { ElasticsearchSettings } from './settings.ts';

export declare function openElasticsearch(settings: ElasticsearchSettings, options: RowOptions): RowDestination;
