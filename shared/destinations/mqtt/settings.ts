import { z } from 'zod';
import type { RowNeeds } from '../rows.ts';
import { commonDestinationKeys } from '../settings.ts';

export const mqttSettings = z.strictObject({
  type: z.literal('mqtt'),
  connections: commonDestinationKeys.connections,
});

export type MqttSettings = z.output<typeof mqttSettings>;

export function mqttNeeds(_settings: MqttSettings): RowNeeds {
  return { inOrder: true, readsAhead: false, batchSize: 10_000 };
}
