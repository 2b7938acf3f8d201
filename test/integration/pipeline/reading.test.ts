import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { searchRequest } from '../../servers/opensearch.ts';
import { searchUrl } from '../../servers/shared.ts';
import { startProxy } from '../../support/proxy.ts';
import { createMysql } from '../../support/scratch-mysql.ts';
import { uniqueName } from '../../support/temp.ts';
import { Feed, indexFeed, mappings, minutesAgo, range, startRelay, tableFeed, until } from './support.ts';

describe('PostgreSQL', () => {
  it.each([
    ['cut', 300_000],
    ['reset', 300_000],
    ['reset', 1000],
  ] as const)('a connection that is %s after %d bytes is retried at once', async (action, afterBytes) => {
    const { db, feed } = await tableFeed(20_000, { files: { maxRecords: 1000 } });
    const proxy = await startProxy({ port: Number(new URL(db.url).port) });
    onTestFinished(() => proxy.stop());
    proxy.inject({ action, direction: 'down', afterBytes });
    feed.change({ source: { url: Object.assign(new URL(db.url), { port: String(proxy.port) }).href } });
    expect(await feed.run()).toEqual(range(1, 20_000));
    expect(proxy.stats.faults).toBe(1);
    expect(feed.staged('staged')).toEqual([]);
  });

  it('a read that keeps breaking publishes nothing, and the next run makes it good', async () => {
    const { db, feed } = await tableFeed(20_000, { files: { maxRecords: 100 } });
    const proxy = await startProxy({ port: Number(new URL(db.url).port) });
    onTestFinished(() => proxy.stop());
    proxy.inject({ action: 'cut', direction: 'down', afterBytes: 200_000, times: 100 });
    feed.change({ source: { url: Object.assign(new URL(db.url), { port: String(proxy.port) }).href } });
    expect((await feed.exits(1, 'run')).said).toContain(`127.0.0.1:${proxy.port}`);
    expect([feed.names(), feed.staged('staged')]).toEqual([[], []]);
    proxy.inject();
    expect(await feed.change({ files: { maxRecords: 5000 } }).run()).toEqual(range(1, 20_000));
  });

  it('awkward values are spelled as documented, with and without a transform', async () => {
    const query = `select 1 as id, 'NaN'::float8 as a, '-Infinity'::float8 as b, 'infinity'::timestamptz as c,
      1234567890123456789012345678.0123456780::numeric(38,10) as d, '\\x00ff'::bytea as e,
      '{{1,NULL},{3,4}}'::int[] as f, '{"n": 9007199254740993, "x": 1.10}'::jsonb as g`;
    const { feed } = await tableFeed(0, { source: { table: undefined, query }, cursor: undefined });
    await feed.run();
    await feed.change({ transform: { rename: { g: 'h' } } }).run();
    const line =
      '{"id":1,"a":"NaN","b":"-Infinity","c":"infinity","d":1234567890123456789012345678.0123456780,' +
      '"e":"\\\\x00ff","f":[[1,null],[3,4]],"g":{"n":9007199254740993,"x":1.10}}';
    expect(feed.names().flatMap(feed.lines)).toEqual([line, line.replace('"g"', '"h"')]);
  });

  it('500 MB with a few 10 MB records reach a slow destination in flat memory', async () => {
    const query = `select n as id, repeat(md5(n::text), case when n % 10000 = 0 then 327680 else 280 end) as note
      from generate_series(1, 50000) n`;
    const { feed } = await tableFeed(0, {
      source: { table: undefined, query },
      cursor: undefined,
      files: { format: 'csv', header: false, maxBytes: '100MB' },
      destination: { maxBytesPerSecond: '150MB' },
      backup: { keep: '0d' },
    });
    const peak = join(feed.folder, 'peak');
    feed.preload(
      `process.on('exit', () => require('fs').writeFileSync('peak', String(process.resourceUsage().maxRSS)))`,
    );
    expect((await feed.exits(0, 'run')).delivered.records).toBe(50_000);
    const expected = range(1, 50_000).reduce((sum, n) => sum + `${n},\n`.length + 32 * (n % 10_000 ? 280 : 327_680), 0);
    expect(expected).toBeGreaterThan(500e6);
    expect(feed.names().reduce((sum, name) => sum + statSync(join(feed.out, name)).size, 0)).toBe(expected);
    expect(Number(readFileSync(peak, 'utf8')) / 1024).toBeLessThan(300);
  });
});

it("MySQL's zero dates, and a tinyint(1) that holds 2, arrive as stored", async () => {
  const db = await createMysql();
  onTestFinished(async () => void (await db.drop()));
  await db.sql(`set sql_mode = ''; create table t (id int primary key, day date, at datetime, flag tinyint(1));
    insert into t values (1, '0000-00-00', '0000-00-00 00:00:00', 2)`);
  const feed = new Feed({ source: { type: 'mysql', url: db.url, table: 't' } });
  await feed.run();
  expect(feed.names().flatMap(feed.lines)).toEqual(['{"id":1,"day":"0000-00-00","at":"0000-00-00T00:00:00","flag":2}']);
});

describe('OpenSearch', () => {
  const documents = range(1, 500).map((id) => ({ id, at: minutesAgo(id + 1) }));

  it('every id arrives once, whatever happens to page 3, and no scroll stays open', async () => {
    const { index } = await indexFeed();
    await index.add(documents);
    const faults = {
      'failed shards': (reply) => ({ body: reply.replace('"failed":0', '"failed":1') }),
      'timed out': (reply) => ({ body: reply.replace('"timed_out":false', '"timed_out":true') }),
      'no more hits': (reply) => ({ body: reply.replace(/"hits":\[.*\]/, '"hits":[]') }),
      429: () => ({ status: 429, body: '{"error":{"type":"rejected_execution_exception","reason":"busy"}}' }),
      dropped: () => 'drop',
      expired: async (reply, again) => {
        await searchRequest(`${index.url}/_search/scroll`, 'DELETE', { scroll_id: JSON.parse(reply)._scroll_id });
        return again();
      },
    };
    for (const [name, fault] of Object.entries(faults)) {
      let pages = 1;
      const url = await startRelay(index.url, ({ method, url }, reply, again) =>
        method !== 'DELETE' && url.includes('/_search/scroll') && ++pages === 3 ? fault(reply, again) : undefined,
      );
      const source = { type: 'elasticsearch', url, index: index.name, pageSize: 100 };
      const feed = new Feed({ source, cursor: { field: 'at', endOffset: '0s' }, files: { maxRecords: 50 } });
      // An overloaded cluster is left alone until the next run.
      if (name === '429') expect((await feed.exits(1, 'run')).delivered.files).toBe(0);
      expect(await feed.run(), name).toEqual(range(1, 500));
      expect(pages, `${name} makes it read again`).toBeGreaterThan(6);
      const { _all } = await index.request<{ _all: { total: { search: object } } }>('GET', '/_stats/search');
      expect(_all.total.search, name).toMatchObject({ scroll_current: 0 });
    }
  });

  it('daily indices named in UTC are all read from Shanghai, with a quiet day and a new one; a typo fails', async () => {
    const prefix = uniqueName();
    const add = async (id: number, at: string) => {
      const index = `${searchUrl()}/${prefix}-${at.slice(0, 10).replaceAll('-', '.')}`;
      await searchRequest(index, 'PUT', { mappings, settings: { number_of_replicas: 0 } });
      onTestFinished(async () => void (await searchRequest(index, 'DELETE')));
      await searchRequest(`${index}/_doc?refresh=true`, 'POST', { id, at });
    };
    const day = (ago: number, time: string) => `${minutesAgo(ago * 1440).slice(0, 10)}T${time}Z`;
    await Promise.all(
      [day(5, '23:59:59'), day(4, '16:00:00'), day(2, '00:00:00'), day(1, '17:00:00')].map((at, id) => add(id, at)),
    );
    const feed = new Feed({
      timezone: 'Asia/Shanghai',
      source: { type: 'elasticsearch', url: searchUrl(), index: `${prefix}x-{date:yyyy.MM.dd}` },
      cursor: { field: 'at', endOffset: '0s', start: day(5, '23:00:00') },
    });
    expect((await feed.start('run')).stderr).toContain(`${prefix}x-`);
    expect((await feed.ledger.head()).position).toBeUndefined();
    expect(await feed.change({ source: { index: `${prefix}-{date:yyyy.MM.dd}` } }).run()).toEqual([0, 1, 2, 3]);
    await add(4, minutesAgo(0));
    await until(async () => (await feed.run()).length > 0);
    expect(feed.ids()).toEqual(range(0, 4));
  });
});
