import { readdir } from 'node:fs/promises';
import { dirname, parse, posix } from 'node:path';
import { FerryError } from '../errors.ts';
import type { Job } from '../job/schema.ts';
import { stagingKeys } from '../ledger/keys.ts';
import type { Store } from '../ledger/store.ts';
import { commandFor } from '../pipeline/command.ts';
import type { Context } from '../pipeline/context.ts';
import { identityChanges, identityOf } from '../pipeline/plan/identity.ts';
import { ledgerOf, ledgersOf, membersOf, withContext } from './context.ts';

/** The jobs that have run on this state, and have no file beside this one's. */
async function jobsWithNoFile({ name, file }: Job, store: Store): Promise<string[]> {
  const leases = await store.list(`${posix.dirname(stagingKeys(name).runLease)}/`);
  const files = (await readdir(dirname(file))).map((other) => parse(other)).filter(({ ext }) => /^\.ya?ml$/i.test(ext));
  return leases
    .map((key) => posix.basename(key, '.json'))
    .filter((other) => other !== name && !files.some((one) => one.name === other));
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

/** A ledger goes by the name of its job's file, so under a new name the job would send everything again. */
export async function refuseRenamed(job: Job, store: Store): Promise<void> {
  const find = async (): Promise<string[]> => {
    const { identity, tables } = await ledgerOf(job, store).ledger.head();
    return identity || tables ? [] : jobsWithNoFile(job, store);
  };
  // A state that cannot be read stops the command itself, which has more to say about it.
  const gone = await find().catch(() => []);
  if (gone.length === 0) return;
  await withContext(job, store, async (context) => {
    const members = await membersOf(context, undefined);
    for (const earlier of gone) await refuseSameSource(members, earlier, store);
  });
}
