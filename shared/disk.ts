import { type FileHandle, mkdir, open } from 'node:fs/promises';
import { dirname } from 'node:path';
import { coalesce } from './coalesce.ts';

const CHUNK_BYTES = 512 * 1024;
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

/** Reads a file that no longer changes, in fewer and larger steps than a stream takes. */
export async function* readChunks(path: string): AsyncIterable<Buffer> {
  const file = await open(path, 'r');
  try {
    for (let left = (await file.stat()).size; left > 0; ) {
      const { buffer, bytesRead } = await file.read(Buffer.allocUnsafeSlow(Math.min(left, CHUNK_BYTES)));
      if (bytesRead === 0) throw new Error(`${path} shrank while it was read`);
      left -= bytesRead;
      yield buffer.subarray(0, bytesRead);
    }
  } finally {
    await file.close();
  }
}
