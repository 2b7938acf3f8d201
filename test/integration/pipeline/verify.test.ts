import { appendFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { type Feed, indexFeed, insert, minutesAgo, put, setClock, tableFeed } from './support.ts';

const DAY = 86_400_000;

async function differences(feed: Feed, ...flags: string[]): Promise<string[]> {
  const { code, stdout, stderr } = await feed.start('verify', ...flags, '--json');
  const found = JSON.parse(stdout).jobs[0].differences?.map(({ where, message }) => `${where}: ${message}`);
  expect(code, stderr).toBe(found?.length === 0 ? 0 : 1);
  return found;
}

/** Three windows: rows 10 and 20, 30 and 40, 50 and 60. */
async function threeWindows(settings: object = {}) {
  const { db, feed } = await tableFeed(0, settings);
  for (const id of [10, 30, 50]) {
    await db.sql(`insert into t (id) values (${id}), (${id + 10})`);
    await feed.run();
  }
  return { db, feed };
}

it('finds what the source has gained and lost, by key where counts agree, within the range asked for', async () => {
  const { db, feed } = await threeWindows();
  expect(await feed.exits(0, 'verify', '--deep')).toMatchObject({ windows: 3, files: 3, records: 6, unchecked: [] });
  await db.sql('delete from t where id in (10, 30); insert into t (id) values (35), (55)');
  const gone = (range) => `source: ${range}: 1 exported records have since been deleted, or updated out of this range.`;
  const extra = (range, names = '') => `source: ${range}: 1 of the source's records were never exported${names}.`;
  expect(await differences(feed)).toEqual([gone('(start, 20]'), extra('(40, 60]')]);
  expect(await differences(feed, '--from', '20', '--to', '40')).toEqual([]);
  expect(await differences(feed, '--from', '20', '--to', '40', '--deep')).toEqual([
    expect.stringMatching(/\(20, 40\]: 1 of .* never exported: .*35/),
    gone('(20, 40]'),
  ]);

  expect(await feed.run()).toEqual([35, 55]);
  await db.sql('insert into t (id) values (10), (30)');
  expect(await differences(feed)).toEqual([]);
  expect(await differences(feed, '--deep')).toEqual([]);
  expect((await feed.exits(2, 'verify', '--from', '40', '--to', '20')).said).toContain('The range is empty');
});

it("finds files that are missing or altered, in staging and in the partner's folder", async () => {
  const { feed } = await threeWindows();
  const [names, backups] = [feed.names(), feed.staged('backup')];
  rmSync(join(feed.out, names[0]));
  appendFileSync(join(feed.out, names[1]), 'more');
  writeFileSync(join(feed.out, names[2]), feed.text(names[2]).replace('50', '51'));
  rmSync(backups[0]);
  appendFileSync(backups[1], 'more');
  const expected = [
    /^staging: The copy of 001_0001.jsonl is missing/,
    /^staging: The copy of 002_0001.jsonl .* does not match its checksum/,
    /^partner: 001_0001.jsonl is not there/,
    /^partner: 002_0001.jsonl has \d+ bytes, and \d+ were sent/,
    /^partner: 003_0001.jsonl does not match the checksum/,
  ].map((pattern) => expect.stringMatching(pattern));
  expect(await differences(feed)).toEqual(expected);
  expect(await differences(feed, '--taken', '--to', '20')).toEqual([expected[0]]);

  rmSync(join(feed.out, names[2]));
  const found = await feed.exits(1, 'verify', '--from', '40');
  expect((await feed.paste(found.differences[0].next)).code).toBe(0);
  expect(await differences(feed, '--from', '40', '--deep')).toEqual([]);
});

it('finds a file that is not delivered, and a receipt that is gone', async () => {
  const { db, feed } = await tableFeed(2);
  await feed.run();
  rmSync(join(feed.state, 'ledger/feed/000000001/delivery-1.json'), { recursive: true });
  writeFileSync(join(feed.out, '002_0001.jsonl'), 'theirs');
  await insert(db, 3);
  await feed.exits(1, 'run');
  expect(await differences(feed)).toEqual([
    'ledger: Window 1 wrote 2 records, and its receipts hold 0.',
    'ledger: 002_0001.jsonl is not delivered.',
  ]);
});

it('counts a rewound range once, and finds a skipped one until the printed command has exported it', async () => {
  const { db, feed } = await threeWindows();
  await feed.exits(0, 'position', '--set', '40', '--yes');
  expect(await feed.run()).toEqual([50, 60]);
  expect(await feed.exits(0, 'verify', '--deep')).toMatchObject({ records: 6, unchecked: [] });
  await feed.exits(0, 'position', '--set', '35', '--yes');
  await feed.run();
  expect((await feed.exits(0, 'verify')).unchecked).toEqual(['(20, 35]: the position was rewound into it.']);

  await insert(db, 70, 72);
  await feed.exits(0, 'position', '--set', '71', '--yes');
  expect(await feed.run()).toEqual([72]);
  const found = await feed.exits(1, 'verify');
  expect(found.differences).toMatchObject([{ message: "(60, 71]: 2 of the source's records were never exported." }]);
  expect((await feed.paste(found.differences[0].next)).code).toBe(0);
  expect(await differences(feed, '--deep')).toEqual([]);
  await insert(db, 65);
  expect(await differences(feed)).toEqual([expect.stringMatching(/\(60, 71\]: 1 of/)]);
});

it('says what has been pruned, and takes no late window that outlived its range for a difference', async () => {
  const start = Date.now();
  const { db, feed } = await threeWindows({ staging: { history: '10d' } });
  await insert(db, 15);
  await insert(db, 70);
  expect(await setClock(feed, start + 5 * DAY).run()).toEqual([15, 70]);
  await setClock(feed, start + 11 * DAY).run();
  const { unchecked, records } = await feed.exits(0, 'verify', '--deep');
  expect({ unchecked, records }).toEqual({ unchecked: ['Up to 60, the windows have left the ledger.'], records: 1 });
  expect((await feed.exits(0, 'verify', '--from', '60')).unchecked).toEqual([]);
  await insert(db, 65);
  expect(await differences(feed)).toEqual([expect.stringMatching(/\(60, 70\]: 1 of/)]);
});

it('takes no pruned windows for a gap when an older one is still open', async () => {
  const start = Date.now();
  const { db, feed } = await tableFeed(1, { staging: { history: '10d' }, cursor: { lookback: '0s' } });
  await feed.run();
  writeFileSync(join(feed.out, '002_0001.jsonl'), 'theirs');
  for (const [id, days] of [
    [2, 0],
    [3, 0],
    [4, 11],
  ]) {
    await insert(db, id);
    await setClock(feed, start + days * DAY).exits(1, 'run');
  }
  expect(await differences(feed)).toEqual(['ledger: 002_0001.jsonl is not delivered.']);
});

it('compares an index, and a full export', async () => {
  const { index, feed } = await indexFeed();
  const at = minutesAgo(30);
  await put(index, 1, at);
  await put(index, 2, at);
  await feed.run();
  await index.request('DELETE', '/_doc/1');
  await put(index, 3, at, 'stand-in');
  expect(await differences(feed)).toEqual([]);
  const swapped = [expect.stringMatching(/never exported: .*stand-in/), expect.stringContaining('deleted')];
  expect(await differences(feed, '--deep')).toEqual(swapped);

  const full = await tableFeed(3, { cursor: undefined });
  await full.feed.run();
  await full.db.sql('update t set id = 9 where id = 1');
  expect(await differences(full.feed, '--deep')).toEqual([expect.stringMatching(/exported: .*9/), swapped[1]]);
});
