import { createReadStream } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import type { Sample } from './case.ts';

/** Calls `found` with the id of each record in a file, and fails on a broken record. */
export type Reader = (file: string, found: (id: number) => void) => Promise<void>;

/** `idOf` gives undefined for a line that is no record, such as a header. */
export function lineReader(
  idOf: (line: string) => number | undefined,
  open: (file: string) => Readable | Promise<Readable> = createReadStream,
): Reader {
  return async (file, found) => {
    for await (const line of createInterface({ input: await open(file), crlfDelay: Number.POSITIVE_INFINITY })) {
      const id = idOf(line);
      if (id !== undefined) found(id);
    }
  };
}

export const jsonId = (line: string): number => JSON.parse(line).id;

// A whole row ends with the address and then either no note or a quoted one.
export const csvId = (line: string): number | undefined =>
  line.startsWith('id,') ? undefined : Number(/^(\d+),.*,10\.\d+\.\d+\.\d+,(".*")?$/.exec(line)?.[1]);

/** Fails unless the folder's files hold the ids 1 to `records`, each once. */
export async function checkOutput(folder: string, records: number, read: Reader): Promise<Sample['output']> {
  const seen = new Uint8Array(records + 1).fill(1, 0, 1);
  const names = await readdir(folder);
  let bytes = 0;
  for (const name of names) {
    if (name.startsWith('.')) throw new Error(`the temporary file ${name} was left behind`);
    bytes += (await stat(join(folder, name))).size;
    await read(join(folder, name), (id) => {
      if (seen[id] !== 0) throw new Error(`${name} holds ${seen[id] ? `id ${id} again` : 'a broken record'}`);
      seen[id] = 1;
    });
  }
  if (seen.includes(0)) throw new Error(`id ${seen.indexOf(0)} is missing`);
  return { records, files: names.length, bytes };
}
