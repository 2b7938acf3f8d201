import { z } from 'zod';
import { integer, json, text } from '../job/values.ts';

/** The keys that every source has. */
export const commonSourceKeys = {
  slices: integer(1, 1000).optional().describe('How many slices a window is cut into. Default: by its size.'),
  connections: integer(1, 256).default(4).describe('How many slices of a window are read at once.'),
  maxRecordsPerSecond: integer(1, 1e9).optional().describe('A cap on the reading rate, shared among the connections.'),
  parameters: z
    .record(text(), json())
    .default({})
    .describe('Named values for the query; a manual run can override them.'),
};
