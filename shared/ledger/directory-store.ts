import { randomBytes } from 'node:crypto';
import {
  access,
  type FileHandle,
  link,
  mkdir,
  open,
  readdir,
  readFile,
  rename,
  rm,
  rmdir,
  unlink,
} from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import pMap from 'p-map';
import { makeFolder, readChunks, syncFolder, writeAll } from '../disk.ts';
import { codeOf, FerryError, messageOf } from '../errors.ts';
import { type BlobWriter, MissingBlob, type Store, StoreFull, type Versioned } from './store.ts';

// A record is a folder that holds `VERSION.json` and an empty `current-VERSION`. Renaming that marker is the
// conditional write: one writer finds the old name, and no lock is left behind by a process that is killed.
const MARKER = 'current-';
/** Records are assembled and taken apart in this folder, so that they come and go in one step. */
const DRAFTS = '.drafts';
const MAX_REREADS = 100;
const MAX_REWRITES = 20;

const unique = (): string => randomBytes(9).toString('hex');

/** Gives `undefined` in place of the named errors. */
async function unless<T>(codes: string[], work: Promise<T>): Promise<T | undefined> {
  return work.catch((error) => (codes.includes(String(codeOf(error))) ? undefined : Promise.reject(error)));
}

async function writeDurably(path: string, body: Buffer): Promise<void> {
  const file = await open(path, 'wx', 0o600);
  try {
    await writeAll(file, body);
    await file.datasync();
  } finally {
    await file.close();
  }
}

class DirectoryStore implements Store {
  readonly location: string;
  readonly #root: string;
  #draftsCleared: Promise<unknown> | undefined;

  constructor(location: string) {
    this.location = location;
    this.#root = resolve(location);
  }

  get(key: string): Promise<Versioned | undefined> {
    return this.#explain(async () => {
      const folder = join(this.#root, key);
      for (let reads = 0; reads < MAX_REREADS; reads++) {
        const names = await unless(['ENOENT'], readdir(folder));
        if (!names) return undefined;
        const version = names.find((name) => name.startsWith(MARKER))?.slice(MARKER.length);
        const body = version && (await unless(['ENOENT'], readFile(join(folder, `${version}.json`))));
        if (version && body) return { body, version };
      }
      throw new FerryError('refused', `The ledger record ${key} in ${this.location} is damaged: a file is missing.`, {
        next: 'Restore it from a backup.',
      });
    });
  }

  put(key: string, body: Buffer, version: string | undefined): Promise<string | undefined> {
    const folder = join(this.#root, key);
    return this.#explain(async () => {
      // A draft that cannot be cleared takes a little space, and stops nothing.
      this.#draftsCleared ??= this.#clearDrafts().catch(() => {});
      await this.#draftsCleared;
      return version ? this.#replace(folder, body, version) : this.#inFolder(folder, () => this.#create(folder, body));
    });
  }

  /** Takes away what killed processes left. A live one that loses its draft writes it again. */
  async #clearDrafts(): Promise<void> {
    const drafts = join(this.#root, DRAFTS);
    for (const name of await readdir(drafts)) await unless(['ENOENT'], this.#removeWhole(join(drafts, name)));
  }

  async #newDraft(): Promise<string> {
    await makeFolder(join(this.#root, DRAFTS), 0o700);
    return join(this.#root, DRAFTS, unique());
  }

  async #create(folder: string, body: Buffer): Promise<string | undefined> {
    const version = unique();
    const draft = await this.#newDraft();
    await makeFolder(dirname(folder), 0o700);
    await mkdir(draft);
    try {
      await (await open(join(draft, MARKER + version), 'wx')).close();
      await writeDurably(join(draft, `${version}.json`), body);
      await syncFolder(draft);
      await rename(draft, folder);
    } catch (error) {
      await rm(draft, { recursive: true, force: true });
      if (codeOf(error) === 'ENOTEMPTY' || codeOf(error) === 'EEXIST') return undefined;
      throw error;
    }
    await syncFolder(dirname(folder));
    return version;
  }

  async #replace(folder: string, body: Buffer, old: string): Promise<string | undefined> {
    const version = unique();
    const file = join(folder, `${version}.json`);
    let outdated: string[];
    try {
      await writeDurably(file, body);
      await syncFolder(folder);
      // Whatever else is here before the swap belongs to writers that it defeats, or that died.
      outdated = (await readdir(folder)).filter((name) => name.endsWith('.json') && !name.startsWith(version));
      await rename(join(folder, MARKER + old), join(folder, MARKER + version));
    } catch (error) {
      await rm(file, { force: true });
      if (codeOf(error) === 'ENOENT') return undefined;
      throw error;
    }
    await unless(['ENOENT'], syncFolder(folder));
    await Promise.all(outdated.map((name) => unless(['ENOENT'], unlink(join(folder, name)))));
    return version;
  }

  createBlob(key: string): BlobWriter {
    const path = join(this.#root, key);
    let opened: Promise<FileHandle> | undefined;
    const file = (): Promise<FileHandle> => (opened ??= this.#inFolder(path, () => open(path, 'wx', 0o600)));
    return {
      write: (chunk) => this.#explain(async () => writeAll(await file(), chunk)),
      close: () =>
        this.#explain(async () => {
          await (await file()).datasync();
          await (await file()).close();
          await syncFolder(dirname(path));
        }),
      abort: async () => {
        await opened?.then((handle) => handle.close()).catch(() => {});
        await unlink(path).catch(() => {});
      },
    };
  }

  async *readBlob(key: string): AsyncIterable<Buffer> {
    try {
      yield* readChunks(join(this.#root, key));
    } catch (error) {
      throw codeOf(error) === 'ENOENT' ? new MissingBlob(key) : this.#failure(error);
    }
  }

  async copyBlob(from: string, to: string): Promise<void> {
    const [source, target] = [join(this.#root, from), join(this.#root, to)];
    try {
      // Blobs never change, so a second name is as good as a copy.
      await this.#inFolder(target, () =>
        link(source, target).catch(async (error) => {
          if (codeOf(error) === 'ENOENT') await access(source).catch(() => Promise.reject(new MissingBlob(from)));
          if (codeOf(error) !== 'EEXIST') throw error;
          const draft = await this.#newDraft();
          await link(source, draft);
          await rename(draft, target);
          await rm(draft, { force: true });
        }),
      );
      await syncFolder(dirname(target));
    } catch (error) {
      throw error instanceof MissingBlob ? error : this.#failure(error);
    }
  }

  list(prefix: string): Promise<string[]> {
    return this.#explain(async () => {
      const entries = await unless(['ENOENT'], readdir(join(this.#root, prefix), { withFileTypes: true }));
      // An empty folder has no key by which it could be removed, and would slow every later listing.
      if (entries?.length === 0) await rmdir(join(this.#root, prefix)).catch(() => {});
      const keys = await pMap(
        entries?.filter(({ name }) => name !== DRAFTS) ?? [],
        (entry) =>
          entry.isDirectory() && !entry.name.endsWith('.json')
            ? this.list(`${prefix}${entry.name}/`)
            : [prefix + entry.name],
        { concurrency: 16 },
      );
      return keys.flat();
    });
  }

  remove(keys: string[]): Promise<void> {
    return this.#explain(async () => {
      const paths = keys.map((key) => join(this.#root, key));
      await pMap(paths, (path) => unless(['ENOENT'], path.endsWith('.json') ? this.#removeWhole(path) : unlink(path)), {
        concurrency: 16,
      });
      for (const folder of new Set(paths.map(dirname))) await rmdir(folder).catch(() => {});
    });
  }

  async #removeWhole(path: string): Promise<void> {
    const hidden = await this.#newDraft();
    await rename(path, hidden);
    await rm(hidden, { recursive: true, force: true, maxRetries: 3 });
  }

  /** Empty folders and drafts are taken away, so one may go between being made and being used. */
  async #inFolder<T>(path: string, work: () => Promise<T>): Promise<T> {
    for (let tries = 1; ; tries++) {
      try {
        return await work();
      } catch (error) {
        if (codeOf(error) !== 'ENOENT' || tries > MAX_REWRITES) throw error;
        await unless(['ENOENT'], makeFolder(dirname(path), 0o700));
      }
    }
  }

  async #explain<T>(work: () => Promise<T>): Promise<T> {
    return work().catch((error) => Promise.reject(this.#failure(error)));
  }

  #failure(error: unknown): FerryError {
    if (error instanceof FerryError) return error;
    const full = codeOf(error) === 'ENOSPC' || codeOf(error) === 'EDQUOT';
    return new (full ? StoreFull : FerryError)(
      'refused',
      `The staging folder ${this.location} ${full ? 'is full' : 'cannot be used'}: ${messageOf(error)}.`,
      {
        next: full
          ? 'Free some space or lower backup.keep, then run the job again.'
          : 'Check the path and its permissions.',
        cause: error,
      },
    );
  }
}

export function openDirectoryStore(path: string): Store {
  return new DirectoryStore(path);
}
