import { z } from 'zod';
import { transformSettings } from '../records/settings.ts';
import { cursorSettings } from './settings.ts';
import { text, textList } from './values.ts';

const tableSettings = z.strictObject({
  name: text().describe('A table, or a pattern with `*`.'),
  cursor: z
    .union([
      z.literal('none'),
      text().transform((field) => ({ field })),
      cursorSettings.pick({ field: true, endOffset: true, start: true }),
    ])
    .optional()
    .describe("A column, or keys that replace the job's `cursor` keys; `none` copies the whole table on each run."),
  key: textList().optional().describe('The columns that tell its rows apart.'),
  transform: transformSettings
    .optional()
    .describe("Replaces the job's transform whole, and must hide what that one hides."),
});

export type TableSettings = z.output<typeof tableSettings>;

const entry = z.union([text().transform((name): TableSettings => ({ name })), tableSettings]);

export const tablesSetting = () =>
  z
    .union([text().transform((name): TableSettings[] => [{ name }]), z.array(entry).min(1)])
    .describe(
      'Tables to export, each with its own position: names, patterns such as `log_*`, and `!pattern` to leave out.',
    );
