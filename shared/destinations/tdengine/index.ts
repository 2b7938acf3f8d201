import type { RowDestination, RowOptions } from '../rows.ts';
import type { TdengineSettings } from './settings.ts';

export declare function openTdengine(settings: TdengineSettings, options: RowOptions): RowDestination;
