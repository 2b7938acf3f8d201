import type { RowDestination, RowOptions } from '../rows.ts';
import type { MqttSettings } from './settings.ts';

export declare function openMqtt(settings: MqttSettings, options: RowOptions): RowDestination;
