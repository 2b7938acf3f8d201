import { z } from 'zod';
import type { RowNeeds } from '../rows.ts';
import { commonDestinationKeys } from '../settings.ts';

export const mysqlSettings = z.strictObject({
  type: z.literal('mysql'),
  connections: commonDestinationKeys.connections,
});

export type MysqlSettings = z.output<typeof mysqlSettings>;

export function mysqlNeeds(_settings: MysqlSettings): RowNeeds {
  return { inOrder: true, readsAhead: false, batchSize: 10_000 };
}
