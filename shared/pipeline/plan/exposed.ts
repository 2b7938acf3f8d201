import { FerryError } from '../../errors.ts';
import type { Context } from '../context.ts';

/** A table's own transform replaces the job's whole, and must not lay open what that drops, hashes or masks. */
export async function refuseExposed({ job, source }: Context): Promise<void> {
  if (!job.exposed?.length) return;
  const fields = await (await source()).fields({});
  const shown = job.exposed.filter((name) => fields.some(({ path }) => path[0] === name.split('.')[0]));
  if (shown.length === 0) return;
  throw new FerryError('usage', `The table's transform replaces the job's, and does not hide ${shown.join(', ')}.`, {
    next: "Repeat the job's drop, hash and mask in it. To send that as it is, export the table with a job of its own.",
  });
}
