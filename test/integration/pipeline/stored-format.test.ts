import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, it, onTestFinished } from 'vitest';
import { sql } from '../../servers/postgres.ts';
import { postgresUrl } from '../../servers/shared.ts';
import { run } from '../../support/run.ts';
import { Feed, range, setClock } from './support.ts';

// ledger-format-1.tar.gz is a working folder as the first release left it. Never make it anew: a change that fails
// this test breaks users' ledgers. A new format gets a new archive, by FERRY_WRITE_LEDGER=PATH, and this one stays.
const archive = fileURLToPath(new URL('ledger-format-1.tar.gz', import.meta.url));
const WRITTEN_AT = Date.UTC(2026, 0, 1);
/** The ledger remembers the database's name. */
const DATABASE = 'ferry_stored_format';

async function storedFeed() {
  const drop = () => sql(postgresUrl(), `drop database if exists ${DATABASE} with (force)`);
  await drop();
  await sql(postgresUrl(), `create database ${DATABASE}`);
  onTestFinished(async () => void (await drop()));
  const url = Object.assign(new URL(postgresUrl()), { pathname: DATABASE }).href;
  await sql(url, 'create table t (id bigint primary key, at timestamptz, note text)');
  const add = (...ids: number[]) =>
    sql(
      url,
      `insert into t select n, '2026-01-01Z'::timestamptz + n * interval '1.000001 s', '行 ' || n from unnest($1::int[]) n`,
      [ids],
    );
  const feed = new Feed({
    source: { type: 'postgres', url, table: 't' },
    cursor: { field: 'id' },
    files: { maxRecords: 2, checksum: 'md5', doneMarker: '{window:3}.done' },
  });
  return { add, feed };
}

/** Window 1 is delivered, window 2 is staged with its first file refused, and window 3 is planned and unread. */
async function writeArchive(path: string) {
  const { add, feed } = await storedFeed();
  await add(1, 2, 4);
  await setClock(feed, WRITTEN_AT).run();
  await add(6, 7, 8);
  writeFileSync(join(feed.out, '002_0001.jsonl'), 'theirs');
  await feed.exits(1, 'run');
  await add(9);
  await feed.hooks("export const record = () => { throw new Error('Not now.'); };").exits(1, 'run');
  rmSync(join(feed.out, '002_0001.jsonl'));
  await run('tar', ['--owner=0', '--group=0', '--numeric-owner', '-czf', path, '--exclude=accounts', '.ferry', 'out'], {
    cwd: feed.folder,
  });
}

it('opens a ledger of the first release, finishes its windows, and tells late rows by its keys', async () => {
  if (process.env.FERRY_WRITE_LEDGER) await writeArchive(process.env.FERRY_WRITE_LEDGER);
  const { add, feed } = await storedFeed();
  await run('tar', ['--no-same-owner', '-xzf', archive], { cwd: feed.folder });
  setClock(feed, WRITTEN_AT + 3_600_000);
  expect(await feed.exits(1, 'status')).toMatchObject({
    position: '9',
    deliveredTo: '4',
    undelivered: { windows: 2, slices: 1, files: 2 },
  });

  // Rows 3 and 5 are late. Row 7 can only come from the staged file.
  await add(1, 2, 3, 4, 5, 6, 8, 9);
  expect(await feed.run()).toEqual([3, 5, 6, 7, 9]);
  expect(feed.ids()).toEqual(range(1, 9));
  expect(feed.lines('002_0001.jsonl')[1]).toBe('{"id":7,"at":"2026-01-01T00:00:07.000007Z","note":"行 7"}');
  expect(feed.names()).toEqual(expect.arrayContaining(['002_0001.jsonl.md5', '002.done', '003.done']));
  await add(7);
  expect(await feed.exits(0, 'verify', '--deep')).toMatchObject({ records: 9, unchecked: [] });
});
