import type { RowDestination, RowOptions } from '../rows.ts';
import type { MysqlSettings } from './settings.ts';

export declare function openMysql(settings: MysqlSettings, options: RowOptions): RowDestination;
