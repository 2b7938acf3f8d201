import { z } from 'zod';
import { destinationSettings } from '../destinations/registry.ts';
import { contentKeys } from '../formats/settings.ts';
import { recordKeys } from '../records/settings.ts';
import { sourceSettings } from '../sources/registry.ts';
import { scheduleKeys } from './schedule.ts';
import { backupSettings, cursorSettings, handoverKeys, retrySettings, stagingSettings } from './settings.ts';
import { path, secret } from './values.ts';

export const jobSchema = z.strictObject({
  extends: z
    .union([path(), z.array(path())])
    .optional()
    .describe('Files whose keys this job starts from, such as shared connections and defaults.'),
  ...scheduleKeys,
  source: sourceSettings.describe('Where records come from.'),
  cursor: cursorSettings.optional().describe('How new records are told from old. Without it, each run exports all.'),
  ...recordKeys,
  files: z
    .strictObject({ ...handoverKeys, ...contentKeys })
    .prefault({})
    .describe('What the files are called, and what is in them.'),
  destination: destinationSettings.describe('Where files go.'),
  retry: retrySettings.prefault({}).describe('What happens to a file that fails to upload.'),
  backup: backupSettings.prefault({}).describe('Copies of delivered files, from which they can be sent again.'),
  staging: stagingSettings.prefault({}).describe('Limits on what staging holds.'),
  webhook: secret()
    .regex(/^https?:\/\/\S+$/i, 'must be an http:// or https:// URL.')
    .optional()
    .describe('A URL that gets a JSON POST when the job starts to fail, and when it recovers.'),
});

/** A job with its references resolved and its defaults filled in. */
export type Job = z.output<typeof jobSchema> & {
  name: string;
  /** The job file's path as it should appear in a command that a message suggests. */
  file: string;
  /** Set on the member that stands for one of a job's `tables`. */
  table?: string | undefined;
  /** What the job's transform hides, and a member's own does not. */
  exposed?: string[] | undefined;
};
