import { FerryError } from '../../errors.ts';
import type { Head } from '../../ledger/records.ts';
import { commandFor } from '../command.ts';
import type { Context } from '../context.ts';

export async function identityOf(context: Context): Promise<Record<string, string>> {
  const { job } = context;
  const { identity, cursorKind } = await context.description();
  return {
    'source.type': job.source.type,
    ...identity,
    'cursor.field': job.cursor?.field ?? '',
    'cursor type': cursorKind ?? '',
  };
}

/** A position means nothing against another table or cursor, and to read on from it would skip or repeat records. */
export async function checkIdentity(context: Context, head: Head): Promise<Record<string, string>> {
  const now = await identityOf(context);
  const before = head.identity ?? now;
  const changes = Object.keys({ ...before, ...now })
    .filter((key) => before[key] !== now[key])
    .map((key) => `${key} was ${JSON.stringify(before[key] ?? '')} and is ${JSON.stringify(now[key] ?? '')}`);
  if (changes.length === 0 || head.position === undefined) return now;
  throw new FerryError('usage', `The job changed under its position ${head.position}: ${changes.join('; ')}.`, {
    next: `Undo the change, or say where to go on from: ${commandFor(context, 'position', '--set', head.position)}`,
  });
}
