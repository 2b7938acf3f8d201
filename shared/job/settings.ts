import { z } from 'zod';
import { duration, flag, integer, size, text } from './values.ts';

export const cursorSettings = z.strictObject({
  field: text().describe('The timestamp or number field that grows as records are written.'),
  endOffset: duration()
    .optional()
    .describe('A window on a timestamp ends this long before now. Default: 5m for search, 1m for SQL.'),
  start: text().optional().describe('The first value to export. Default: from the first record.'),
  lookback: duration().prefault('24h').describe('How long windows are rechecked for late records; 0s turns it off.'),
  missing: z.enum(['fail', 'ignore']).default('fail').describe('What records with no cursor value do to a run.'),
});

/** The keys under `files` that say how files are named and handed over. */
export const handoverKeys = {
  name: text().default('{job}_{time:yyyyMMddHHmmss}_{seq:6}.{ext}').describe('The name template.'),
  folder: text().optional().describe('A template for a folder under the destination folder.'),
  folderStep: duration()
    .refine((millis) => millis >= 1000 && 86_400_000 % millis === 0, 'must be a step that divides a day, such as 10m.')
    .optional()
    .describe("Rounds `{time}` in `folder` down to this step, by the clock of the job's zone."),
  order: z
    .enum(['any', 'cursor'])
    .optional()
    .describe(
      '`cursor` orders records, numbers and deliveries. Default: `any`, but `cursor` for MQTT with `retain` and for an index with `key`, if the job has a cursor.',
    ),
  empty: flag().default(false).describe('Whether a window with no records gives an empty file.'),
  checksum: z.enum(['sha256', 'sha1', 'md5']).optional().describe('Follows each file with `NAME.sha256` or the like.'),
  schema: flag()
    .default(false)
    .describe("Sends each table's definition and series in files of their own, and adds `_table` to its records."),
  manifest: text().optional().describe("The name template of a JSON list of the window's files, sent after them."),
  doneMarker: text().optional().describe('The name template of an empty file, sent last in each window.'),
};

export const retrySettings = z.strictObject({
  interval: z
    .union([z.literal('off'), duration()])
    .prefault('30s')
    .describe('The first wait before a failed file is sent again; `off` leaves it to `ferry retry`.'),
  attempts: integer(1, 1e6)
    .default(10)
    .describe('How often a file may fail, on a server that is up, before it is parked.'),
});

export const backupSettings = z.strictObject({
  keep: duration().prefault('2d').describe('How long delivered files stay in staging; 0d keeps none.'),
});

export const stagingSettings = z.strictObject({
  maxBytes: size().prefault('50GB').describe('No new window is planned while this much waits for the partner.'),
  history: duration().prefault('35d').describe("How long the ledger keeps a delivered window's receipts and keys."),
});
