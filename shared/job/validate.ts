import { z } from 'zod';
import { parseCursor } from '../cursor.ts';
import { rowNeeds } from '../destinations/registry.ts';
import { toFailure } from '../errors.ts';
import { checkContent } from '../formats/settings.ts';
import { checkNames } from '../pipeline/names.ts';
import { handoverKeys } from '../pipeline/settings.ts';
import { checkRecords } from '../records/settings.ts';
import { checkFileKeys, withPolling } from '../sources/file/rules.ts';
import { defaultCursors } from '../sources/registry.ts';
import { branchesOf, choicesOf, type Form, jobForm } from './form.ts';
import { checkDates } from './schedule.ts';
import { type Job, jobSchema } from './schema.ts';
import { type Lookup, nearest, type Shaped, shape } from './shape.ts';
import { childOf, type JobFile, type KeyPath, type Mistake, mistakeAt, type Tree } from './tree.ts';

interface Issue {
  path: KeyPath;
  message: string;
}

const NAME = /^[A-Za-z0-9][\w.-]{0,63}$/;
const NAME_RULE = "The file's name is the job's name: up to 64 letters, digits, dots, dashes and underscores.";
const ROW_FILE_KEYS = ['maxRecords', 'maxBytes', 'maxAge', 'order'];
const TYPES: Record<string, string> = {
  string: 'text',
  boolean: 'true or false',
  number: 'a number',
  array: 'a list, such as [a, b]',
  object: 'a set of keys, each on an indented line',
  record: 'a set of keys, each on an indented line',
};

function oneOf(given: unknown, choices: readonly unknown[]): string {
  const guess = typeof given === 'string' && nearest(given, choices.map(String));
  return `must be ${choices.length > 1 ? 'one of ' : ''}${choices.join(', ')}.${guess ? ` Did you mean ${guess}?` : ''}`;
}

/** Words for the issues to which the schema gives none of its own. */
const wording: z.core.$ZodErrorMap = (issue) => {
  if (issue.code === 'invalid_type') return `must be ${TYPES[issue.expected] ?? issue.expected}.`;
  if (issue.code === 'invalid_value') return oneOf(issue.input, issue.values);
  if (issue.code === 'too_small' && issue.minimum === 1 && issue.origin !== 'number') return 'cannot be empty.';
  if (issue.code === 'invalid_union' && Array.isArray(issue.options)) {
    return oneOf((issue.input as { type?: unknown }).type, issue.options);
  }
  return undefined;
};

/** Of a union's alternatives, those that the value came closest to speak. */
function flatten(issue: z.core.$ZodIssue): Issue[] {
  const path = issue.path as KeyPath;
  if (issue.code !== 'invalid_union' || issue.errors.length === 0) return [{ path, message: issue.message }];
  const branches = issue.errors.map((issues) => issues.flatMap(flatten));
  const entered = branches.find((issues) => issues.some((one) => one.path.length > 0));
  if (entered) return entered.map((one) => ({ ...one, path: [...path, ...one.path] }));
  const rules = new Set(branches.flat().map(({ message }) => message));
  return [{ path, message: [...rules].join(' ').replaceAll('. must be', ', or') }];
}

function checkStart(start: unknown): Issue[] {
  try {
    if (typeof start === 'string' && !/^[-+]?\d+(\.\d+)?$/.test(start)) parseCursor('timestamp', start, 'UTC');
    return [];
  } catch (error) {
    const { message, next } = toFailure(error);
    return [{ path: ['cursor', 'start'], message: `${message} ${next}` }];
  }
}

/** The keys that a source or destination of this section's type has. */
function keysOf(section: 'source' | 'destination', data: unknown): Form['properties'] {
  const type = (data as { type?: unknown } | undefined)?.type;
  const forms = branchesOf(jobForm().properties?.[section] ?? {});
  return forms.find(({ properties }) => choicesOf(properties?.type).includes(type))?.properties;
}

function takesRows(destination: unknown): boolean {
  const keys = keysOf('destination', destination);
  return keys !== undefined && !keys.publish;
}

function checkRowFiles(files: unknown): Issue[] {
  const message = `has no meaning here: this destination takes rows, so files has only ${ROW_FILE_KEYS.join(', ')}.`;
  const keys = typeof files === 'object' && files !== null ? Object.keys(files) : [];
  return keys.filter((key) => !ROW_FILE_KEYS.includes(key)).map((key) => ({ path: [key], message }));
}

function checkSchemaFiles({ format, columns }: Job['files'], hasTables: boolean): Issue[] {
  if (hasTables && format === 'jsonl' && !columns) return [];
  return [{ path: ['files', 'schema'], message: 'needs source.tables, and the jsonl format with no files.columns.' }];
}

/** Rules that span keys. Each runs if its own section is sound, so that all mistakes show at once. */
function crossCheck(data: Shaped['data']): Issue[] {
  const files = jobSchema.shape.files.safeParse(data.files).data;
  const names = z.object(handoverKeys).safeParse(data.files).data;
  const tables = (data.source as { tables?: unknown } | undefined)?.tables;
  const hasTables = (tables ?? keysOf('source', data.source)?.tables?.default) !== undefined;
  const inFiles: Issue[] = takesRows(data.destination)
    ? checkRowFiles(data.files)
    : [...(names ? checkNames(names, hasTables) : []), ...(files ? checkContent(files) : [])];
  return [
    ...inFiles.map(({ path, message }) => ({ path: ['files', ...path], message })),
    ...checkStart((data.cursor as { start?: unknown } | undefined)?.start),
    ...(files?.schema ? checkSchemaFiles(files, hasTables) : []),
    ...checkDates(data),
  ];
}

function checkInPlace({ source, destination, transform, hooks }: z.output<typeof jobSchema>): Issue[] {
  if (!rowNeeds(destination)?.inPlace) return [];
  const path = ['destination', 'mode'];
  if (source.type !== destination.type)
    return [{ path, message: `changes records where they are read, so the source must be ${destination.type} too.` }];
  return transform || hooks ? [] : [{ path, message: 'has nothing to change. Add a transform or hooks.' }];
}

/** Files that were exported with `files.schema` name their tables, to a destination that takes a schema. */
function checkTable({ source, destination }: z.output<typeof jobSchema>): Issue[] {
  const needsName = 'table' in destination && destination.table.includes('{table}');
  const isNamed = ('table' in source && source.table) || ('tables' in source && source.tables);
  if (!needsName || isNamed || (source.type === 'file' && rowNeeds(destination)?.takesSchema)) return [];
  return [
    { path: ['destination', 'table'], message: `needs a name, since this ${source.type} source reads no table.` },
  ];
}

function withCursor(data: Shaped['data']): Shaped['data'] {
  const field = defaultCursors.get((data.source as { type?: unknown } | undefined)?.type);
  const { cursor = {} } = data;
  return field && typeof cursor === 'object' ? { ...data, cursor: { field, ...cursor } } : data;
}

function locate(tree: Tree, { path, message }: Issue, { harmless }: Shaped): Mistake {
  let place = tree;
  let node: Tree | undefined = tree;
  for (const key of path) {
    node = childOf(node, key);
    place = node ?? place;
  }
  if (!message.startsWith('must be')) return mistakeAt(place, path, message);
  if (!node) return mistakeAt(place, path, `is missing. It ${message}`);
  if ('text' in node && node.text === '') return mistakeAt(place, path, `has no value. It ${message}`);
  const quotable = 'text' in node && harmless.has(node) && node.text.length <= 80;
  return mistakeAt(place, path, quotable && 'text' in node ? `${JSON.stringify(node.text)} ${message}` : message);
}

/** Judges every value whose references `lookup` resolves. With `literal`, no text is a reference. */
export function validate(
  file: JobFile,
  lookup: Lookup | 'literal' = () => undefined,
): Shaped & { job?: Job | undefined } {
  const shaped = shape(file, lookup === 'literal' ? undefined : lookup);
  const result = jobSchema.safeParse(withCursor(shaped.data), { error: wording });
  const issues = [
    ...(result.error?.issues.flatMap(flatten) ?? []),
    ...crossCheck(shaped.data),
    ...(result.data
      ? [
          ...checkRecords(result.data),
          ...checkFileKeys(result.data),
          ...checkInPlace(result.data),
          ...checkTable(result.data),
        ]
      : []),
  ];
  const unjudged = new Set(shaped.unjudged.map((path) => path.join('\0')));
  const judged = issues.filter(({ path }) => !unjudged.has(path.join('\0')));
  const mistakes = [...shaped.mistakes, ...judged.map((issue) => locate(file.tree, issue, shaped))];
  if (!NAME.test(file.name)) mistakes.push({ path: [], message: NAME_RULE });
  return { ...shaped, mistakes, job: result.data && { ...withPolling(result.data), name: file.name, file: file.file } };
}
