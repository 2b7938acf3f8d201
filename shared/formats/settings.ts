import { z } from 'zod';
import { integer, size } from '../job/values.ts';

/** The keys under `files` that say what is inside a file. */
export const contentKeys = {
  format: z.enum(['jsonl', 'csv']).default('jsonl'),
  maxRecords: integer(1, 1e12).optional().describe('The most records in a file.'),
  maxBytes: size().optional().describe('The most bytes in a file.'),
};

/** What `{ext}` stands for, such as `csv.gz`. */
export function extensionOf(files: { format: string }): string {
  return files.format;
}
