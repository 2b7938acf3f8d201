import { z } from 'zod';
import { destinationSettings } from '../destinations/registry.ts';
import { contentKeys } from '../formats/settings.ts';
import { backupSettings, cursorSettings, handoverKeys, retrySettings, stagingSettings } from '../pipeline/settings.ts';
import { recordKeys } from '../records/settings.ts';
import { sourceSettings } from '../sources/registry.ts';
import { text } from './values.ts';

export const jobSchema = z.strictObject({
  schedule: text().optional(),
  timezone: text().default('UTC'),
  source: sourceSettings,
  cursor: cursorSettings.optional(),
  ...recordKeys,
  files: z.strictObject({ ...handoverKeys, ...contentKeys }).prefault({}),
  destination: destinationSettings,
  retry: retrySettings.prefault({}),
  backup: backupSettings.prefault({}),
  staging: stagingSettings.prefault({}),
});

/** A job with its references resolved and its defaults filled in. */
export type Job = z.output<typeof jobSchema> & {
  name: string;
  /** The job file's path as it should appear in a command that a message suggests. */
  file: string;
};
