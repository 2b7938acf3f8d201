import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { run } from '../../support/run.ts';
import { insert, range, tableFeed } from './support.ts';

const numbers = (names: string[]) => names.map((name) => Number(/_(\d+)\./.exec(name)[1]));

describe('windows', () => {
  it('of 0, 1, N-1, N and N+1 records give full files, one remainder and no empty file', async () => {
    const { db, feed } = await tableFeed(0, { files: { maxRecords: 5 } });
    let last = 0;
    for (const records of [0, 1, 4, 5, 6]) {
      await insert(db, last + 1, last + records);
      expect(await feed.run()).toEqual(range(last + 1, last + records));
      last += records;
    }
    const sizes = feed.names().map((name) => `${name.slice(0, 8)}: ${feed.lines(name).length}`);
    expect(sizes).toEqual(['001_0001: 1', '002_0001: 4', '003_0001: 5', '004_0001: 5', '004_0002: 1']);
  });

  it('number their files without a gap across parallel slices', async () => {
    const { feed } = await tableFeed(1003, { source: { slices: 7 }, files: { maxRecords: 25 } });
    expect((await feed.exits(0, 'run')).windows).toMatchObject([{ slices: 7 }]);
    expect(numbers(feed.names())).toEqual(range(1, 42));
    expect(feed.names().filter((name) => feed.lines(name).length < 25)).toHaveLength(7);
    expect(feed.ids()).toEqual(range(1, 1003));
  });

  it('begin with `start` itself; a manual one is (from, to] and leaves the position alone', async () => {
    const { db, feed } = await tableFeed(9, { cursor: { start: '7' } });
    expect(await feed.run('--from', '1', '--to', '3')).toEqual([2, 3]);
    expect(await feed.run()).toEqual([7, 8, 9]);
    await insert(db, 10);
    expect(await feed.run('--from', '8')).toEqual([9, 10]);
    expect(await feed.run()).toEqual([10]);
    expect((await feed.exits(2, 'run', '--from', 'yesterday')).said).toContain('is not a number');
  });

  it('hold everything, each time, where there is no cursor', async () => {
    const { feed } = await tableFeed(30, { cursor: undefined, source: { slices: 3 } });
    expect(await feed.run()).toEqual(range(1, 30));
    expect(await feed.run()).toEqual(range(1, 30));
    expect((await feed.exits(2, 'run', '--to', '3')).said).toContain('has no cursor');
  });

  it('are bounded and touch each other when a job far behind catches up in one run', async () => {
    // A tiny maxBytes makes slices small, as it would make many files; the hook then keeps the files few.
    const { feed } = await tableFeed(70_000, { files: { maxBytes: 250 } });
    feed.hooks('export const record = (row) => (Number(row.id) % 1000 === 0 ? row : null);');
    const { windows, counts, status } = await feed.exits(0, 'run');
    expect(windows.map(({ from, to }) => [from, to])).toEqual([
      [undefined, '32000'],
      ['32000', '64000'],
      ['64000', '70000'],
    ]);
    expect([counts.read, status.behind]).toEqual([70_000, false]);
    expect(feed.ids()).toEqual(range(1, 70).map((n) => n * 1000));
  });
});

describe('names', () => {
  it("come from templates, in the job's zone", async () => {
    const { db, feed } = await tableFeed(0, {
      timezone: 'Asia/Shanghai',
      cursor: { field: 'at' },
      files: {
        folder: '{values.region}/{to:yyyy}/{to:MM}',
        name: '{job}-{kind}-{from:ddHH}-{to:ddHH}-{window}-{seq:3}.{ext}',
      },
    });
    await insert(db, 1, 1, "'2026-01-31 15:30Z'::timestamptz");
    feed.hooks("export const beforeWindow = () => ({ region: '华南' });");
    await feed.run('--from', '2026-01-31 23:00', '--to', '2026-02-01');
    expect(feed.names()).toEqual(['华南/2026/02/feed-manual-3123-0100-1-001.jsonl']);
  });

  it('that cannot keep files apart are refused when the job loads', async () => {
    const { feed } = await tableFeed(1, { files: { name: '{time:yyyyMMdd}_{seq}.txt' } });
    expect((await feed.exits(2, 'run')).said).toMatch(/feed\.yml.*files\.name.*two windows the same name/s);
    expect(existsSync(feed.state)).toBe(false);
  });

  it('cannot leave the folder through a value or a hook, and the files wait until the job is mended', async () => {
    const { feed } = await tableFeed(2, { files: { folder: '{values.up}' } });
    feed.hooks("export const beforeWindow = () => ({ up: '..' }); export const fileName = ({ name }) => name;");
    expect((await feed.exits(1, 'run')).said).toContain("must be a plain path inside the destination's folder");
    feed.change({ files: { folder: undefined } }).hooks("export const fileName = () => '../escaped';");
    expect((await feed.exits(1, 'run')).said).toContain('holds "/"');
    expect(['001_0001.jsonl', 'escaped'].filter((name) => existsSync(join(feed.folder, name)))).toEqual([]);
    expect(await feed.change({ hooks: undefined }).run()).toEqual([1, 2]);
  });

  it('differ for two windows in one second, and in the hour that a clock change repeats', async () => {
    const { db, feed } = await tableFeed(0, { timezone: 'America/Los_Angeles', files: { name: undefined } });
    for (const [index, time] of ['08:30', '08:30', '09:30'].entries()) {
      await insert(db, index + 1);
      await feed.preload(`Date.now = () => ${Date.parse(`2026-11-01T${time}Z`)};`).run();
    }
    expect(feed.names()).toEqual(['00', '01', '02'].map((second) => `feed_202611010130${second}_000001.jsonl`));
  });
});

describe('what goes with the files', () => {
  const files = { maxRecords: 2, checksum: 'sha256', manifest: '{window:3}.manifest', doneMarker: '{window:3}.done' };

  it('is a checksum after each, then the manifest, then the done marker', async () => {
    const { feed } = await tableFeed(7, { files, source: { slices: 2 } });
    const appeared = feed.watch();
    await feed.run();
    const data = feed.names().filter((name) => name.endsWith('.jsonl'));
    const order = await appeared(10);
    expect(order.slice(-2)).toEqual(['001.manifest', '001.done']);
    for (const name of data) expect(order.indexOf(`${name}.sha256`)).toBeGreaterThan(order.indexOf(name));
    await run('sha256sum', ['--check', ...data.map((name) => `${name}.sha256`)], { cwd: feed.out });
    const listed = data.map((name) => ({
      name,
      records: feed.lines(name).length,
      bytes: feed.text(name).length,
      sha256: createHash('sha256').update(feed.text(name)).digest('hex'),
    }));
    expect(JSON.parse(feed.text('001.manifest'))).toMatchObject({ window: 1, to: '7', records: 7, files: listed });
  });

  it('is, for an empty window, nothing by default and otherwise a file with its header', async () => {
    const { feed } = await tableFeed(0, { files: { ...files, format: 'csv' } });
    await feed.run();
    expect(feed.names()).toEqual([]);
    await feed.change({ files: { empty: true } }).run();
    expect(feed.names()).toEqual(['001.done', '001.manifest', '001_0001.csv', '001_0001.csv.sha256']);
    expect(feed.text('001_0001.csv')).toBe('id,at,note\n');
    await feed.exits(0, 'verify');
  });
});

it('`order: cursor` puts records, numbers and deliveries in cursor order', async () => {
  const { db, feed } = await tableFeed(0, { source: { slices: 5 }, files: { order: 'cursor', maxRecords: 10 } });
  await db.sql('insert into t (id) select n from generate_series(1, 200) n order by random()');
  const appeared = feed.watch();
  await feed.run();
  expect(await appeared(20)).toEqual(feed.names());
  expect(
    feed
      .names()
      .flatMap(feed.lines)
      .map((line) => JSON.parse(line).id),
  ).toEqual(range(1, 200));
});

it('a manual window that does not fit one of the tables sends none of them', async () => {
  const source = { table: undefined, tables: ['t', { name: 'u', cursor: 'none' }] };
  const { db, feed } = await tableFeed(2, { source, files: { name: '{table}_{window}_{seq}.{ext}' } });
  await db.sql('create table u as select 1 as id');
  expect((await feed.exits(2, 'run', '--from', '1')).said).toContain('does not fit the table u');
  expect(feed.names()).toEqual([]);
  expect(await feed.run('--from', '1', '--table', 't')).toEqual([2]);
});
