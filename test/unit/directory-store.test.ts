import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { openDirectoryStore } from '../../shared/ledger/directory-store.ts';
import { storeSuite } from '../suites/store.ts';

storeSuite('directory', async () => {
  const folder = await mkdtemp(join(tmpdir(), 'ferry-store-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  return openDirectoryStore(join(folder, 'state'));
});
