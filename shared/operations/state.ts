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

/**
 * The default state is in the working folder, so a run from another one, as under cron, would send everything again.
 * So would one that passes over `named`, a `FERRY_STATE` in a place from which it is not taken.
 */
export function refuseSecondLedger(
  { name, file }: { name: string; file: string },
  state: string,
  named = process.env.FERRY_STATE,
): void {
  const hasLedger = (folder: string): boolean => existsSync(join(folder, DEFAULT_STATE, stagingKeys(name).head));
  if (state !== DEFAULT_STATE || hasLedger('.')) return;
  const refuse = (message: string, other: string): never => {
    throw new FerryError('usage', message, {
      next: `Add --state ${other}. For a second ledger here, add --state ./${DEFAULT_STATE}.`,
    });
  };
  if (named && resolve(named) !== resolve(DEFAULT_STATE)) {
    const where = 'only the command line takes it, and not from .env';
    refuse(`FERRY_STATE is ${named}, but ${where}. In ${DEFAULT_STATE} the job ${name} would start over.`, named);
  }
  const folder = [...foldersAbove(file)].find(hasLedger);
  if (folder === undefined) return;
  const other = join(folder, DEFAULT_STATE);
  refuse(`The job ${name} has its ledger in ${other}. From this folder it would start over.`, other);
}
