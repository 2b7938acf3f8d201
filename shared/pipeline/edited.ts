import { rowNeeds } from '../destinations/registry.ts';
import { FerryError } from '../errors.ts';
import { isUnlisted } from '../job/members.ts';
import type { Job } from '../job/schema.ts';
import type { WindowRecord } from '../ledger/records.ts';
import { commandFor } from './command.ts';
import type { Context } from './context.ts';

// The edits to a job that an open window cannot go on under.

export function takenBy({ destination }: Job): 'files' | 'rows' {
  return rowNeeds(destination) ? 'rows' : 'files';
}

/** Rows are read past the window's end and never encrypted, and a partner's files need not be readable as rows. */
export function refuseOtherKind({ job }: Context, { takes = takenBy(job) }: WindowRecord): void {
  if (takes === takenBy(job)) return;
  throw new FerryError(
    'refused',
    `It was planned for a destination that takes ${takes}, and this one takes ${takenBy(job)}.`,
    {
      next: 'Put the earlier destination back until the open windows are delivered.',
    },
  );
}

/** The table's own transform left the job with it, so what that hid would be sent. */
export function refuseUnlisted(context: Context, { info }: WindowRecord): void {
  if (!isUnlisted(context.job)) return;
  const abandon = commandFor(context, 'retry', '--abandon', String(info.number));
  throw new FerryError('refused', 'source.tables no longer takes the table.', {
    next: `List it again until the window is read, or give up its unread records with \`${abandon}\`.`,
  });
}
