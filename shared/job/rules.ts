import { z } from 'zod';
import { parseCursor } from '../cursor.ts';
import { rowNeeds } from '../destinations/registry.ts';
import type { Supply } from '../destinations/rows.ts';
import { toFailure } from '../errors.ts';
import { checkContent } from '../formats/settings.ts';
import { listedColumns } from '../formats/spellings.ts';
import { checkRecords } from '../records/settings.ts';
import { checkFileKeys } from './file-rules.ts';
import { branchesOf, choicesOf, type Form, jobForm } from './form.ts';
import { checkNames } from './names.ts';
import { checkDates } from './schedule.ts';
import { type Job, jobSchema } from './schema.ts';
import { handoverKeys } from './settings.ts';
import type { Shaped } from './shape.ts';
import type { KeyPath } from './tree.ts';

export interface Issue {
  path: KeyPath;
  message: string;
}

const ROW_FILE_KEYS = ['maxRecords', 'maxBytes', 'maxAge', 'order'];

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
export function crossCheck(data: Shaped['data']): Issue[] {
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

/** The server and database that a SQL source or destination reaches, as far as its settings tell. */
function databaseOf({ type, ...keys }: { type: string; url?: unknown; database?: unknown }): string | undefined {
  if (typeof keys.url !== 'string' || !URL.canParse(keys.url)) return undefined;
  const { host, pathname } = new URL(keys.url);
  return JSON.stringify([type, host, pathname, keys.database]);
}

/** Each table's default target has its name, so in the same database it would be the table itself. */
function checkOwnTable({ source, destination }: z.output<typeof jobSchema>): Issue[] {
  const database = databaseOf(destination);
  if (!('table' in destination) || destination.table !== '{table}' || !database || database !== databaseOf(source))
    return [];
  const message = 'is the source table itself, whose rows it would overwrite. Give another database, schema or name.';
  return [{ path: ['destination', 'table'], message }];
}

function supplyOf({ source, transform, hooks }: z.output<typeof jobSchema>): Supply {
  const names = 'tables' in source ? source.tables?.map(({ name }) => name) : undefined;
  const isSeveral = names !== undefined && (names.length > 1 || names.some((name) => /^!|\*/.test(name)));
  const readsTable = names !== undefined || ('table' in source && source.table !== undefined);
  return {
    sourceType: source.type,
    tables: isSeveral ? 'several' : readsTable ? 'one' : 'none',
    keyless: !readsTable && !('key' in source && source.key),
    isText: source.type === 'file' && source.format === 'text' && !transform && !hooks,
  };
}

function checkPair(job: z.output<typeof jobSchema>): Issue[] {
  const rules = rowNeeds(job.destination)?.rules(supplyOf(job)) ?? [];
  return rules.filter(([, broken]) => broken).map(([key, , message]) => ({ path: ['destination', key], message }));
}

/** Columns are written in the job's zone, whatever letter their pattern ends with. */
function checkUtcMarks({ files, timezone }: z.output<typeof jobSchema>): Issue[] {
  if (/(UTC|GMT)$/.test(timezone)) return [];
  const message = `This marks a time in ${timezone} as UTC. Write ZZ for its offset in place of 'Z', or set timezone: UTC.`;
  return listedColumns(files).flatMap(({ date }, index) =>
    date?.endsWith("'Z'") ? [{ path: ['files', 'columns', index, 'date'], message }] : [],
  );
}

/** A table's own keys follow the rules for the job's. */
function checkTables(job: z.output<typeof jobSchema>): Issue[] {
  const tables = ('tables' in job.source && job.source.tables) || [];
  return tables.flatMap(({ transform, cursor }, index) => {
    const start = typeof cursor === 'object' && 'start' in cursor ? cursor.start : undefined;
    const issues = [...checkRecords({ ...job, transform }), ...checkStart(start)];
    return issues.map(({ path, message }) => ({ path: ['source', 'tables', index, ...path], message }));
  });
}

/** Rules that need all sections to be sound, such as which source goes with which destination. */
export function checkWhole(job: z.output<typeof jobSchema>): Issue[] {
  return [checkRecords, checkTables, checkUtcMarks, checkFileKeys, checkInPlace, checkOwnTable, checkPair].flatMap(
    (check) => check(job),
  );
}
