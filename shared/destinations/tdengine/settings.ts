import { z } from 'zod';
import type { RowNeeds } from '../rows.ts';
import { commonDestinationKeys } from '../settings.ts';

export const tdengineSettings = z.strictObject({
  type: z.literal('tdengine'),
  connections: commonDestinationKeys.connections,
});

export type TdengineSettings = z.output<typeof tdengineSettings>;

export function tdengineNeeds(_settings: TdengineSettings): RowNeeds {
  return { inOrder: true, readsAhead: false, batchSize: 10_000 };
}
