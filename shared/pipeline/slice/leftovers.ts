import type { LedgerContext } from '../context.ts';
import type { SliceRef } from '../tasks.ts';

/** The blobs that any attempt at a slice has in staging. They may be removed only once a commit has fenced them. */
export async function blobsOfSlice({ ledger, store }: LedgerContext, { window, slice }: SliceRef): Promise<string[]> {
  const folder = ledger.keys.folder('staged', window);
  return (await store.list(folder)).filter((key) => key.startsWith(`${folder}${slice}-`));
}
