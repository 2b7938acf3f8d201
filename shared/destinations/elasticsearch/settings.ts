import { z } from 'zod';
import type { RowNeeds } from '../rows.ts';
import { commonDestinationKeys } from '../settings.ts';

export const elasticsearchSettings = z.strictObject({
  type: z.literal('elasticsearch'),
  connections: commonDestinationKeys.connections,
});

export type ElasticsearchSettings = z.output<typeof elasticsearchSettings>;

export function elasticsearchNeeds(_settings: ElasticsearchSettings): RowNeeds {
  return { inOrder: true, readsAhead: false, batchSize: 10_000 };
}
