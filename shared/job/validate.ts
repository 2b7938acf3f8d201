import type { z } from 'zod';
import { defaultCursors } from '../sources/registry.ts';
import { withPolling } from './file-rules.ts';
import { checkWhole, crossCheck, type Issue } from './rules.ts';
import { type Job, jobSchema } from './schema.ts';
import { type Lookup, nearest, type Shaped, shape } from './shape.ts';
import { childOf, type JobFile, type KeyPath, type Mistake, mistakeAt, type Tree } from './tree.ts';

const NAME = /^[A-Za-z0-9][\w.-]{0,63}$/;
const NAME_RULE = "The file's name is the job's name: up to 64 letters, digits, dots, dashes and underscores.";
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
    ...(result.data ? checkWhole(result.data) : []),
  ];
  const unjudged = new Set(shaped.unjudged.map((path) => path.join('\0')));
  const judged = issues.filter(({ path }) => !unjudged.has(path.join('\0')));
  const mistakes = [...shaped.mistakes, ...judged.map((issue) => locate(file.tree, issue, shaped))];
  if (!NAME.test(file.name)) mistakes.push({ path: [], message: NAME_RULE });
  return { ...shaped, mistakes, job: result.data && { ...withPolling(result.data), name: file.name, file: file.file } };
}
