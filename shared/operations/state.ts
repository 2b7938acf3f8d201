import { existsSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { FerryError } from '../errors.ts';
import { stagingKeys } from '../ledger/keys.ts';
import { DEFAULT_STATE } from '../pipeline/command.ts';

function* foldersAbove(path: string): Iterable<string> {
  for (let folder = resolve(path); folder !== dirname(folder); ) {
    folder = dirname(folder);
    yield folder;
  }
}

/** The default state is in the working folder, so a run from another one, as under cron, would send everything again. */
export function refuseSecondLedger({ name, file }: { name: string; file: string }, state: string): void {
  const hasLedger = (folder: string): boolean => existsSync(join(folder, DEFAULT_STATE, stagingKeys(name).head));
  if (state !== DEFAULT_STATE || hasLedger('.')) return;
  const folder = [...foldersAbove(file)].find(hasLedger);
  if (folder === undefined) return;
  const other = join(folder, DEFAULT_STATE);
  throw new FerryError('usage', `The job ${name} has its ledger in ${other}. From this folder it would start over.`, {
    next: `Add --state ${other}. For a second ledger here, add --state ./${DEFAULT_STATE}.`,
  });
}
