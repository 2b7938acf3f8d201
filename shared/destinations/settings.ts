import { z } from 'zod';
import { integer, size, text } from '../job/values.ts';

/** The keys that every file destination has. */
export const commonDestinationKeys = {
  connections: integer(1, 64).default(4).describe('The most connections to this account, across all workers.'),
  temporaryDirectory: text()
    .optional()
    .describe('A folder for files still being written, relative to the destination folder. Default: beside each file.'),
  publish: z
    .enum(['rename', 'direct'])
    .default('rename')
    .describe('`direct` writes under the final name, then adds `NAME.done`: for a server that cannot rename.'),
  maxBytesPerSecond: size().optional().describe('A cap on the upload rate, shared among the connections.'),
};
