import type { Range } from '../cursor.ts';
import type { LedgerContext } from './context.ts';

export const DEFAULT_STATE = '.ferry';

const quote = (word: string): string => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** A command for this job and ledger, ready to paste into a shell. */
export function commandFor({ job, store }: LedgerContext, command: string, ...flags: string[]): string {
  const state = store.location === DEFAULT_STATE ? [] : ['--state', store.location];
  const table = job.table === undefined ? [] : ['--table', job.table];
  return ['ferry', command, job.file, ...table, ...flags, ...state].map(quote).join(' ');
}

export function rangeFlags({ from, to }: Range): string[] {
  return [...(from === undefined ? [] : ['--from', from]), ...(to === undefined ? [] : ['--to', to])];
}
