import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { FerryError, kindOf, messageOf } from '../errors.ts';
import { markSecret } from '../redact.ts';
import { readText } from './read-text.ts';
import { type Reference, referencesIn } from './references.ts';
import type { Job } from './schema.ts';
import { describeMistakes, type JobFile, type Mistake, mistakeAt, refuse, scalarsOf, treeOf } from './tree.ts';
import { validate } from './validate.ts';

/** Looks up `${secret:ID}`. The host decides where, and how long a value is cached. */
export type SecretReader = (id: string) => Promise<string>;

export async function readDotEnv(folder: string): Promise<Record<string, string>> {
  const path = join(folder, '.env');
  return existsSync(path) ? (await import('dotenv')).default.parse(await readText(path)) : {};
}

function keyOf(secret: string, { name, key }: Reference): string {
  if (key === undefined) return secret;
  let value: unknown;
  try {
    value = JSON.parse(secret)[key];
  } catch {
    throw new FerryError('usage', `The secret ${name} is not a JSON object, so it has no key ${key}.`);
  }
  if (['string', 'number', 'boolean'].includes(typeof value)) return String(value);
  throw new FerryError('usage', `The secret ${name} has no text or number under the key ${key}.`);
}

function referenceReader(directory: string, readSecret: SecretReader): (reference: Reference) => Promise<string> {
  const secrets = new Map<string, Promise<string>>();
  let saved: Record<string, string> | undefined;
  return async (reference) => {
    const { kind, name } = reference;
    if (kind === 'file') return (await readText(name)).replace(/(\r?\n)+$/, '');
    if (kind === 'secret') {
      if (!secrets.has(name)) secrets.set(name, readSecret(name));
      const value = keyOf(await (secrets.get(name) as Promise<string>), reference);
      // Masking a port would blot its digits out of every time and count in a message.
      if (!/^\d{1,5}$/.test(value)) markSecret(value);
      return value;
    }
    if (typeof process.env[name] === 'string') return process.env[name];
    saved ??= { ...(await readDotEnv('.')), ...(await readDotEnv(directory)) };
    if (typeof saved[name] === 'string') return saved[name];
    throw new FerryError('usage', `The variable ${name} is not set. Export it, or put ${name}=... in .env.`);
  };
}

/** Reads the job's references afresh, so that a rotated secret is picked up. */
export async function resolveJob(file: JobFile, readSecret: SecretReader): Promise<Job> {
  const read = referenceReader(file.directory, readSecret);
  const values = new Map<string, string>();
  const unread: Mistake[] = [];
  for (const [scalar, path] of scalarsOf(file.tree)) {
    for (const reference of referencesIn(scalar, file.directory)) {
      try {
        values.set(JSON.stringify(reference), await read(reference));
      } catch (error) {
        // A secret store that is down is no mistake in the job file.
        if (kindOf(error) !== 'usage') throw error;
        unread.push(mistakeAt(scalar, path, [messageOf(error), (error as FerryError).next].filter(Boolean).join(' ')));
      }
    }
  }
  const { job, mistakes } = validate(file, (reference) => values.get(JSON.stringify(reference)));
  const all = [...unread, ...mistakes];
  return job && all.length === 0 ? job : refuse(describeMistakes(file.file, all));
}

/** Checks a job that is given as data, with the keys of a job file. No text in it is a reference. */
export function defineJob(name: string, settings: unknown): Job {
  const tree = treeOf(settings);
  if (!('entries' in tree)) refuse([`${name}: The settings must be an object.`]);
  const { job, mistakes } = validate({ name, file: name, directory: process.cwd(), tree }, 'literal');
  return job && mistakes.length === 0 ? job : refuse(describeMistakes(name, mistakes));
}
