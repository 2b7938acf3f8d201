import { z } from 'zod';
import { flag, integer, json, path, secret, text, url } from '../job/values.ts';

const NAMINGS = ['camelCase', 'PascalCase', 'snake_case', 'CONSTANT_CASE', 'kebab-case'] as const;

const field = (): z.ZodString => text().regex(/^[^.]+(\.[^.]+)*$/, 'Write a name, or a path such as customer.name.');

const maskSettings = z.strictObject({
  keepFirst: integer(0, 1000).default(0).describe('How many characters stay readable at the start.'),
  keepLast: integer(0, 1000).default(0).describe('How many characters stay readable at the end.'),
});

const transformSettings = z.strictObject({
  metadata: flag().default(false).describe("Adds a search document's `_id` and `_index` as fields."),
  rename: z.record(field(), field()).default({}).describe('Old name to new name. Dots lead into nested fields.'),
  drop: z.array(field()).default([]).describe('Fields to leave out. End a name with `?` if the source may lack it.'),
  hash: z.array(field()).default([]).describe('Fields to replace with their SHA-256, in hexadecimal.'),
  hashKey: secret().optional().describe('Makes `hash` an HMAC, so that values cannot be found by guessing.'),
  mask: z
    .union([z.array(field()), z.record(field(), maskSettings)])
    .default([])
    .describe('Fields to replace with `*`: a list, or each with the characters to keep.'),
  naming: z.enum(NAMINGS).optional().describe('Renames by convention every field that `rename` did not name.'),
  set: z
    .record(field(), json())
    .default({})
    .describe("Fields to add or replace. Text may hold `{time}`, the run's time, and other placeholders."),
});

export type TransformSettings = z.output<typeof transformSettings>;

const databaseSettings = z.strictObject({
  type: z.literal('postgres').default('postgres').describe('The kind of database.'),
  url: url().describe('The connection URL.'),
});

/** The top-level keys that change records. */
export const recordKeys = {
  transform: transformSettings.optional().describe('Changes to every record, made in the order of the keys below.'),
  hooks: path().optional().describe('A TypeScript or JavaScript module, for what the other keys cannot say.'),
  databases: z.record(text(), databaseSettings).optional().describe('Named connections for look-ups in hooks.'),
  onBadRecord: z
    .enum(['fail', 'quarantine'])
    .default('fail')
    .describe('A bad record fails its slice, or is kept in staging with its reason while the rest goes on.'),
};
