import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { openDirectoryStore } from '../../../shared/ledger/directory-store.ts';
import { tempFolder } from '../../support/temp.ts';

const body = Buffer.from('{}');

it('clears the drafts and the empty folders of a killed process', async () => {
  const root = tempFolder();
  for (const folder of ['.drafts/dead', 'staged/feed/1', 'staged/feed/2'])
    mkdirSync(join(root, folder), { recursive: true });
  for (const file of ['.drafts/dead/half.json', 'staged/feed/2/blob']) writeFileSync(join(root, file), '');
  const store = openDirectoryStore(root);
  await store.put('ledger/head.json', body, undefined);
  expect(await store.list('staged/feed/')).toEqual(['staged/feed/2/blob']);
  expect([readdirSync(join(root, '.drafts')), readdirSync(join(root, 'staged/feed'))]).toEqual([[], ['2']]);
});

it('loses no write to other processes that clear up meanwhile', async () => {
  const root = tempFolder();
  async function work(worker: number) {
    for (let turn = 0; turn < 25; turn++) {
      // Each new store clears the drafts, as a new process does.
      const store = openDirectoryStore(root);
      const key = `ledger/${turn}/${worker}.json`;
      const version = await store.put(key, body, undefined);
      await store.list('ledger/');
      expect(await store.get(key)).toEqual({ body, version });
      if (turn % 2) await store.remove([key]);
    }
  }
  await Promise.all([1, 2, 3, 4].map(work));
  expect(await openDirectoryStore(root).list('ledger/')).toHaveLength(52);
});
