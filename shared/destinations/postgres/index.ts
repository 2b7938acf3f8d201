import type { RowDestination, RowOptions } from '../rows.ts';
import type { PostgresSettings } from './settings.ts';

export declare function openPostgres(settings: PostgresSettings, options: RowOptions): RowDestination;
