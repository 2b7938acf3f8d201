import { expect, it } from 'vitest';
import { insert, range, tableFeed } from './support.ts';

const restarted = [{ about: 'restart', next: expect.stringContaining('ferry position feed.yml --set NUMBER') }];

it('numbers that start again fail every run, until the position is moved', async () => {
  const { db, feed } = await tableFeed(100);
  await feed.run();
  await db.sql('truncate t');
  await insert(db, 1, 10);
  expect((await feed.exits(1, 'run')).failures).toMatchObject(restarted);
  await insert(db, 11, 80);
  await feed.exits(1, 'run');
  expect((await feed.exits(1, 'status')).problems).toMatchObject(restarted);
  await feed.exits(0, 'position', '--set', '0', '--yes');
  await feed.exits(0, 'status');
  expect(await feed.run()).toEqual(range(1, 80));
});

it.each([
  ['the newest rows', 'id > 90', 91],
  ['all rows', 'true', 70],
])('deleting %s is no fault, but a number that then comes again is', async (_, where, again) => {
  const { db, feed } = await tableFeed(100);
  await feed.run();
  await db.sql(`delete from t where ${where}`);
  expect([await feed.run(), await feed.run()]).toEqual([[], []]);
  await insert(db, 101);
  expect(await feed.run()).toEqual([101]);
  await db.sql(`delete from t where ${where}`);
  await feed.run();
  await insert(db, again);
  expect((await feed.exits(1, 'run')).failures).toMatchObject(restarted);
});

it('a position that was set ahead of the records is no fault', async () => {
  const { db, feed } = await tableFeed(10);
  await feed.exits(0, 'position', '--set', '1000', '--yes');
  await feed.run();
  await insert(db, 11);
  expect(await feed.run()).toEqual([]);
});
