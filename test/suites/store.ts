import { randomBytes } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import { describe, expect, it } from 'vitest';
import { MissingBlob } from '../../shared/ledger/store.ts';

const text = (value) => Buffer.from(value);

async function writeBlob(store, key, ...chunks) {
  const blob = store.createBlob(key);
  for (const chunk of chunks) await blob.write(chunk);
  await blob.close();
}

/** What every store must do. `open` gives an empty one. */
export function storeSuite(name, open) {
  describe(`store: ${name}`, () => {
    it('creates a record only once', async () => {
      const store = await open();
      expect(await store.get('a/b.json')).toBeUndefined();
      const version = await store.put('a/b.json', text('1'), undefined);
      expect(await store.put('a/b.json', text('2'), undefined)).toBeUndefined();
      expect(await store.get('a/b.json')).toEqual({ body: text('1'), version });
    });

    it('replaces a record only at its current version', async () => {
      const store = await open();
      const first = await store.put('r.json', text('1'), undefined);
      const second = await store.put('r.json', text('2'), first);
      expect(await store.put('r.json', text('3'), first)).toBeUndefined();
      expect(await store.get('r.json')).toEqual({ body: text('2'), version: second });
    });

    it('does not bring a removed record back for a stale writer', async () => {
      const store = await open();
      const version = await store.put('a/r.json', text('1'), undefined);
      await store.remove(['a/r.json']);
      expect(await store.put('a/r.json', text('2'), version)).toBeUndefined();
      expect(await store.get('a/r.json')).toBeUndefined();
    });

    it('has one winner in every race', async () => {
      const store = await open();
      let version: string | undefined;
      for (let round = 0; round < 10; round++) {
        const bodies = Array.from({ length: 6 }, (_, writer) => text(`${round}/${writer}`));
        const results = await Promise.all(bodies.map((body) => store.put('race.json', body, version)));
        expect(results.filter(Boolean)).toHaveLength(1);
        version = results.find(Boolean);
        expect(await store.get('race.json')).toEqual({ body: bodies[results.indexOf(version)], version });
      }
    });

    it('loses no update while writers and readers overlap', async () => {
      const store = await open();
      await store.put('n.json', text('0'), undefined);
      const addOne = async () => {
        for (let version: unknown; !version; ) {
          const current = await store.get('n.json');
          version = await store.put('n.json', text(`${Number(current.body) + 1}`), current.version);
        }
      };
      await Promise.all(
        Array.from({ length: 4 }, async () => {
          for (let i = 0; i < 6; i++) await addOne();
        }),
      );
      expect(String((await store.get('n.json')).body)).toBe('24');
    });

    it.each([0, 1, 70_000, 20_000_000])('keeps a blob of %i bytes', async (size) => {
      const store = await open();
      const bytes = randomBytes(size);
      const chunks = [];
      for (let at = 0; at < size; at += 999_983) chunks.push(bytes.subarray(at, at + 999_983));
      await writeBlob(store, 'staged/blob', ...chunks);
      await store.copyBlob('staged/blob', 'backup/blob');
      await store.copyBlob('staged/blob', 'backup/blob');
      expect((await buffer(store.readBlob('staged/blob'))).equals(bytes)).toBe(true);
      await store.remove(['staged/blob']);
      expect((await buffer(store.readBlob('backup/blob'))).equals(bytes)).toBe(true);
      expect(await store.list('backup/')).toEqual(['backup/blob']);
    });

    it('says when a blob is missing, and keeps the copy that it would have replaced', async () => {
      const store = await open();
      await writeBlob(store, 'a/copy', text('kept'));
      await expect(buffer(store.readBlob('a/none'))).rejects.toThrow(MissingBlob);
      await expect(store.copyBlob('a/none', 'a/copy')).rejects.toThrow(MissingBlob);
      expect(String(await buffer(store.readBlob('a/copy')))).toBe('kept');
    });

    it('leaves nothing of an aborted blob', async () => {
      const store = await open();
      const blob = store.createBlob('a/half');
      await blob.write(text('half'));
      await blob.abort();
      expect(await store.list('a/')).toEqual([]);
    });

    it('lists and removes records and blobs under a prefix, whatever their names', async () => {
      const store = await open();
      await store.put('j/交易 a+b%/1/r.json', text('1'), undefined);
      await writeBlob(store, 'j/交易 a+b%/2/blob', text('b'));
      await writeBlob(store, 'j2/blob', text('c'));
      const keys = (await store.list('j/')).sort();
      expect(keys).toEqual(['j/交易 a+b%/1/r.json', 'j/交易 a+b%/2/blob']);
      await store.remove([...keys, 'j/none', 'j/none.json']);
      await store.remove([]);
      expect(await store.list('j/')).toEqual([]);
      expect(await store.list('j2/')).toEqual(['j2/blob']);
    });
  });
}
