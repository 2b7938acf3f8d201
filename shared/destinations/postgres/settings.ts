import { z } from 'zod';
import type { RowNeeds } from '../rows.ts';
import { commonDestinationKeys } from '../settings.ts';

export const postgresSettings = z.strictObject({
  type: z.literal('postgres'),
  connections: commonDestinationKeys.connections,
});

export type PostgresSettings = z.output<typeof postgresSettings>;

export function postgresNeeds(_settings: PostgresSettings): RowNeeds {
  return { inOrder: true, readsAhead: false, batchSize: 10_000 };
}
