import { z } from 'zod';
import { toFailure } from '../errors.ts';
import { slipIn } from '../formats/date-patterns.ts';
import { flag, integer, json, path, secret, text } from '../job/values.ts';
import type { Json } from '../json.ts';
import { postgresConnectionKeys } from '../postgres/settings.ts';
import { placeholdersOf } from '../template.ts';
import { isWithin } from './paths.ts';

const NAMINGS = ['camelCase', 'PascalCase', 'snake_case', 'CONSTANT_CASE', 'kebab-case'] as const;

const field = (): z.ZodString => text().regex(/^[^.]+(\.[^.]+)*$/, 'Write a name, or a path such as customer.name.');

const maskSettings = z.strictObject({
  keepFirst: integer(0, 1000).default(0).describe('How many characters stay readable at the start.'),
  keepLast: integer(0, 1000).default(0).describe('How many characters stay readable at the end.'),
});

export const transformSettings = z.strictObject({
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
  type: z.enum(['postgres', 'mysql']).default('postgres').describe('The kind of database.'),
  ...postgresConnectionKeys,
  url: postgresConnectionKeys.url.describe('As for a source of that type.'),
});

/** The top-level keys that change records. */
export const recordKeys = {
  transform: transformSettings.optional().describe('Changes to every record, made in the order of the keys below.'),
  hooks: path().optional().describe('A TypeScript or JavaScript module, for what the other keys cannot say.'),
  databases: z.record(text(), databaseSettings).optional().describe('Named connections for look-ups in hooks.'),
  assets: z.record(text(), path()).optional().describe('Named files that hooks read. They are deployed with the job.'),
  onBadRecord: z
    .enum(['fail', 'quarantine'])
    .default('fail')
    .describe('A bad record fails its slice, or is kept in staging with its reason while the rest goes on.'),
};

/** The path in an entry of `drop`, `hash` or `mask`. */
export function pathOf(entry: string): string {
  return entry.replace(/\?$/, '');
}

/** The entries that hide something, in the order they apply. */
export function concealedBy({
  drop = [],
  hash = [],
  mask = [],
}: Partial<TransformSettings>): { step: string; entry: string }[] {
  return Object.entries({ drop, hash, mask: Array.isArray(mask) ? mask : Object.keys(mask) }).flatMap(
    ([step, entries]) => [...new Set(entries)].map((entry) => ({ step, entry })),
  );
}

/** What a transform hides, by the names that the source has for it. */
export function concealedInSource(settings: Partial<TransformSettings> = {}): string[] {
  const renames = Object.entries(settings.rename ?? {});
  return concealedBy(settings).map(({ entry }) => renames.find(([, to]) => to === pathOf(entry))?.[0] ?? pathOf(entry));
}

function mistakeInValue(value: Json, hasHooks: boolean): string | undefined {
  if (typeof value === 'number' && !Number.isFinite(value)) return `JSON cannot hold ${value}. Put it in quotes.`;
  if (value !== null && typeof value === 'object') {
    return Object.values(value)
      .map((item) => mistakeInValue(item, hasHooks))
      .find(Boolean);
  }
  for (const { name, format } of typeof value === 'string' ? placeholdersOf(value) : []) {
    if (['time', 'from', 'to'].includes(name)) {
      const slip = slipIn(format ?? '');
      if (slip) return slip;
    } else if (!/^(job|table|window|kind|values\..+)$/.test(name)) {
      return `{${name}} is not known. Use {time}, {from}, {to}, {job}, {table}, {window}, {kind} or {values.NAME}, or {{ and }} for braces.`;
    } else if (name.startsWith('values.') && !hasHooks) return `{${name}} needs a beforeWindow hook.`;
    else if (!/^\d{0,2}$/.test(format ?? ''))
      return `{${name}:${format}} takes a width to pad to, such as {${name}:6}.`;
  }
  return undefined;
}

/** A field that is hidden by the name it had would go out readable under its new one. */
function hidesOldName(entry: string, rename: TransformSettings['rename']): string | undefined {
  const path = pathOf(entry);
  const moved = Object.entries(rename).find(([from]) => isWithin(path, from));
  if (!moved || Object.values(rename).some((to) => isWithin(path, to) || isWithin(to, path))) return undefined;
  return `"${path}" is gone by then. Renaming comes first, so write "${moved[1]}${entry.slice(moved[0].length)}".`;
}

type Checked = { transform?: TransformSettings | undefined; hooks?: string | undefined; source: { type: string } };

/** Mistakes that one key alone does not show. Paths start at the job. */
export function checkRecords({ transform, hooks, source }: Checked): { path: string[]; message: string }[] {
  const mistakes: { path: string[]; message: string }[] = [];
  const add = (path: string[], message: string | undefined): void => {
    if (message) mistakes.push({ path: ['transform', ...path], message });
  };
  if (!transform) return mistakes;
  if (transform.metadata && source.type !== 'elasticsearch')
    add(['metadata'], 'Only search documents have _id and _index.');
  if (transform.hashKey !== undefined && transform.hash.length === 0)
    add(['hashKey'], 'List the fields to hash in transform.hash.');
  const renamed = Object.keys(transform.rename);
  for (const from of renamed) {
    const outer = renamed.find((other) => from.startsWith(`${other}.`));
    if (outer)
      add(['rename', from], `It lies inside "${outer}", which is renamed too. Rename that one field by field.`);
  }
  for (const { step, entry } of concealedBy(transform)) add([step], hidesOldName(entry, transform.rename));
  for (const [name, value] of Object.entries(transform.set)) {
    const outer = Object.keys(transform.set).find((other) => name.startsWith(`${other}.`));
    if (outer) add(['set', name], `It lies inside "${outer}", which is set too. Write it as part of that value.`);
    try {
      add(['set', name], mistakeInValue(value, hooks !== undefined));
    } catch (error) {
      const failure = toFailure(error);
      add(['set', name], `${failure.message} ${failure.next}`);
    }
  }
  return mistakes;
}
