import { closeSync, fstatSync, openSync, read, readSync } from 'node:fs';
import { type FileHandle, mkdir, open } from 'node:fs/promises';
import { dirname } from 'node:path';
import { promisify } from 'node:util';
import { coalesce } from './coalesce.ts';

const CHUNK_BYTES = 512 * 1024;
const readSome = promisify(read);
const folderSyncs = new Map<string, { sync: () => Promise<void>; waiting: number }>();

/** Makes a folder's entries survive a power cut. Callers that come together share one sync. */
export async function syncFolder(path: string): Promise<void> {
  const shared = folderSyncs.get(path) ?? {
    waiting: 0,
    sync: coalesce(async () => {
      const folder = await open(path, 'r');
      await folder.sync().finally(() => folder.close());
    }),
  };
  folderSyncs.set(path, shared);
  shared.waiting++;
  await shared.sync().finally(() => --shared.waiting === 0 && folderSyncs.delete(path));
}

/** Creates a folder and its missing parents, so that they survive a power cut. */
export async function makeFolder(path: string, mode?: number): Promise<void> {
  const first = await mkdir(path, { recursive: true, mode });
  if (first === undefined) return;
  for (let made = path; made.length >= first.length; made = dirname(made)) await syncFolder(dirname(made));
}

/** One write may take only part of a buffer, as when the disk fills. */
export async function writeAll(file: FileHandle, bytes: Buffer): Promise<void> {
  for (let done = 0; done < bytes.length; ) done += (await file.write(bytes, done)).bytesWritten;
}

/** Reads a file that no longer changes. A small one is read on this thread: a trip to the thread pool would cost more. */
export async function* readChunks(path: string): AsyncIterable<Buffer> {
  const file = openSync(path, 'r');
  try {
    const { size } = fstatSync(file);
    for (let left = size; left > 0; ) {
      const buffer = Buffer.allocUnsafeSlow(Math.min(left, CHUNK_BYTES));
      const length =
        size <= CHUNK_BYTES ? readSync(file, buffer) : (await readSome(file, buffer, 0, buffer.length, null)).bytesRead;
      if (length === 0) throw new Error(`${path} shrank while it was read`);
      left -= length;
      yield buffer.subarray(0, length);
    }
  } finally {
    closeSync(file);
  }
}
