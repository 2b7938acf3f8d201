import type { Context } from '../shared/pipeline/context.ts';
import type { JobFile } from '../shared/job/load.ts';
import { membersOf, withContext } from '../shared/operations/context.ts';
import { type Verification, type VerifyOptions, verify as verifyJob } from '../shared/pipeline/verify/index.ts';
import { forEachJob, type JobOptions, openJobs, resolve } from './jobs.ts';
import { hang, paint, print, printable } from './print.ts';
import { amount } from './words.ts';

function show({ windows, records, files, differences, unchecked }: Verification, { name }: JobFile): void {
  const verdict = differences.length > 0 ? paint('red', amount(differences.length, 'difference')) : 'no differences';
  print(
    ...differences.flatMap(({ where, message, next }) => [
      `${name}: ${paint('red', `${where}:`)} ${printable(message)}`,
      ...(next ? [`  ${hang(next, 2)}`] : []),
    ]),
    ...unchecked.map((what) => `${name}: ${paint('yellow', 'not compared:')} ${printable(what)}`),
    `${name}: ${verdict} in ${amount(windows, 'window')}, ${amount(files, 'file')} and ${amount(records, 'record')}`,
  );
}

async function verifyAll(context: Context, { from, to, deep, taken, table }: JobOptions & VerifyOptions): Promise<Verification> {
  const all: Verification = { windows: 0, records: 0, files: 0, differences: [], unchecked: [] };
  for (const member of await membersOf(context, table)) {
    const found = await verifyJob(member, { from, to, deep, taken });
    const prefix = member.job.table === undefined ? '' : `${member.job.table}: `;
    for (const key of ['windows', 'records', 'files'] as const) all[key] += found[key];
    for (const difference of found.differences) all.differences.push({ ...difference, message: prefix + difference.message });
    for (const what of found.unchecked) all.unchecked.push(prefix + what);
  }
  return all;
}

export async function verify(path: string, options: JobOptions & VerifyOptions): Promise<number> {
  const { files, store } = await openJobs(path, options);
  const work = async (file: JobFile): Promise<Verification & { exitCode: number }> => {
    const found = await withContext(await resolve(file), store, (context) => verifyAll(context, options));
    return { exitCode: found.differences.length > 0 ? 1 : 0, ...found };
  };
  return forEachJob(files, options, work, show);
}
