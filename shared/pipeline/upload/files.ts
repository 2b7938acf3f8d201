import { posix } from 'node:path';
import type { WindowInfo } from '../../formats/output.ts';
import { pathOf, renderName } from '../../job/names.ts';
import type { DeliveryFile, StagedFile } from '../../ledger/records.ts';
import type { Context } from '../context.ts';
import { textFile } from '../slice/attempt.ts';

export function isSettled({ state }: DeliveryFile): boolean {
  return state === 'delivered' || state === 'unconfirmed';
}

export async function dataPath(context: Context, window: WindowInfo, seq: number, records: number): Promise<string> {
  const { job } = context;
  const name = renderName(job, window, job.files.name, seq);
  const hooks = await context.hooks();
  return pathOf(job, window, hooks.fileName ? await hooks.fileName({ name, seq, records }, window) : name);
}

/** Gives a slice's files their names, and follows each with its checksum file, in the form that `sha256sum -c` reads. */
export async function nameFiles(
  context: Context,
  window: WindowInfo,
  firstSeq: number,
  staged: StagedFile[],
): Promise<DeliveryFile[]> {
  const files: DeliveryFile[] = [];
  for (const [index, { checksum, ...file }] of staged.entries()) {
    const path = file.path ?? (await dataPath(context, window, firstSeq + index, file.records));
    files.push({ ...file, path, seq: firstSeq + index, state: 'pending' });
    if (!checksum) continue;
    const line = `${checksum.digest}  ${posix.basename(path)}\n`;
    files.push({ ...textFile('checksum', `${path}.${checksum.algorithm}`, line), state: 'pending' });
  }
  return files;
}
