import { FerryError } from '../errors.ts';
import { openDirectoryStore } from '../ledger/directory-store.ts';
import type { Store } from '../ledger/store.ts';

/** `location` is a directory or `s3://bucket/prefix`. */
export async function openStore(location: string): Promise<Store> {
  if (/^s3:\/\//i.test(location)) return (await import('../ledger/s3-store.ts')).openS3Store(location);
  if (location === '' || /^(s3:|\w\w+:[\\/])/i.test(location)) {
    throw new FerryError('usage', `"${location}" cannot hold a ledger.`, {
      next: 'Give a directory, or s3://bucket/prefix.',
    });
  }
  return openDirectoryStore(location);
}
