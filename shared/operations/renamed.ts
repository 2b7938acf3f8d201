import { readdir } from 'node:fs/promises';
import { dirname, parse } from 'node:path';
import { FerryError } from '../errors.ts';
import { type JobFile, listJobFiles } from '../job/load.ts';
import type { Job } from '../job/schema.ts';
import { jobOfHead, LEDGERS } from '../ledger/keys.ts';
import type { Store } from '../ledger/store.ts';
import { commandFor } from '../pipeline/command.ts';
import type { Context } from '../pipeline/context.ts';
import { identityChanges, identityOf } from '../pipeline/plan/identity.ts';
import { ledgerOf, ledgersOf, membersOf, withContext } from './context.ts';

/** Tells whether a job of this name still exists. */
type Roster = { has(name: string): boolean };

async function filesBeside({ file }: Job): Promise<Roster> {
  const files = (await readdir(dirname(file))).map((other) => parse(other));
  return new Set(files.flatMap(({ name, ext }) => (/^\.ya?ml$/i.test(ext) ? [name] : [])));
}

async function refuseSameSource(members: Context[], earlier: string, store: Store): Promise<void> {
  for (const { job, ledger } of await ledgersOf({ name: earlier, file: '' }, store)) {
    const member = members.find((one) => one.job.table === job.table);
    const { identity, position } = await ledger.head();
    if (!member || !identity || position === undefined) continue;
    if (identityChanges(identity, await identityOf(member)).length > 0) continue;
    throw new FerryError(
      'usage',
      `${member.job.file} would start from the first record, but looks like the job ${earlier} renamed, which is at ${position}.`,
      { next: `Name the file ${earlier}.yml again. If it is a new job: ${commandFor(member, 'position', '--reset')}` },
    );
  }
}

/**
 * A ledger goes by the name of its job's file, so under a new name the job would send everything again. Only a job that
 * has run on this state and is not on the roster can be its old self. By default that is the files beside its own.
 */
export async function refuseRenamed(job: Job, store: Store, roster?: Roster): Promise<void> {
  const find = async (): Promise<string[]> => {
    const { identity, tables } = await ledgerOf(job, store).ledger.head();
    if (identity || tables) return [];
    const [keys, current] = await Promise.all([store.list(LEDGERS), roster ?? filesBeside(job)]);
    return keys.flatMap((key) => jobOfHead(key) ?? []).filter((other) => other !== job.name && !current.has(other));
  };
  // A state that cannot be read stops the command itself, which has more to say about it. A function tries again.
  const gone = await find().catch((error) => (roster ? Promise.reject(error) : []));
  if (gone.length === 0) return;
  await withContext(job, store, async (context) => {
    const members = await membersOf(context, undefined);
    for (const earlier of gone) await refuseSameSource(members, earlier, store);
  });
}

/** A file that another extends is no job of its folder. If it has run as one, its feed would stop without a word. */
export async function refuseLeftOut(path: string, jobs: JobFile[], store: Store): Promise<void> {
  for (const file of await listJobFiles(path)) {
    const { name, base } = parse(file);
    if (jobs.some((job) => job.name === name)) continue;
    const { identity, tables } = await ledgerOf({ name, file }, store).ledger.head();
    if (!identity && !tables) continue;
    throw new FerryError('usage', `${file} has run as a job, and would stop now that another file extends it.`, {
      next: `Move the keys that they share to a file such as _shared.yml. To end the job, rename it _${base}.`,
    });
  }
}
