import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { availableParallelism } from 'node:os';
import pg from 'pg';
import { searchRequest } from '../test/servers/opensearch.ts';
import type { Contender } from './case.ts';
import { copyStatement, type Data } from './data.ts';

const pageSize = 10_000;

/** Reads a COPY straight off the socket, with no work for each row, and gives the server's row count. */
async function drainCopy(url: string, statement: string): Promise<number> {
  const client = new pg.Client(url);
  await client.connect();
  const { stream } = client.connection;
  const tail = await new Promise<string>((resolve, reject) => {
    let last = '';
    client.on('error', reject);
    stream.removeAllListeners('data').on('data', (chunk: Buffer) => {
      last = (last + chunk.subarray(-300).toString('latin1')).slice(-300);
      if (last.endsWith('Z\0\0\0\x05I')) resolve(last);
    });
    client.connection.query(statement);
  });
  await client.end();
  return Number(/COPY (\d+)/.exec(tail)?.[1]);
}

/** Discards a page but for its start, which holds the scroll's id and its total. */
async function pageStart(url: string, body: object): Promise<string> {
  const call = request(url, { method: 'POST', headers: { 'content-type': 'application/json' } });
  const [response] = (await once(call.end(JSON.stringify(body)), 'response')) as [IncomingMessage];
  let start = '';
  response.on('data', (chunk: Buffer) => {
    if (start.length < 4096) start += chunk.subarray(0, 4096);
  });
  await once(response, 'end');
  if (response.statusCode !== 200) throw new Error(`${url} gave ${response.statusCode}: ${start}`);
  return start;
}

async function drainScroll(data: Data, range: { gt: number; lte: number }): Promise<number> {
  const search = { size: pageSize, sort: '_doc', query: { range: { id: range } } };
  const first = await pageStart(`${data.url}/${data.name}/_search?scroll=5m`, search);
  const id = /"_scroll_id":"([^"]+)"/.exec(first)?.[1];
  const total = Number(/"total":\{"value":(\d+)/.exec(first)?.[1]);
  for (let read = pageSize; read < total; read += pageSize) {
    await pageStart(`${data.url}/_search/scroll`, { scroll: '5m', scroll_id: id });
  }
  await searchRequest(`${data.url}/_search/scroll`, 'DELETE', { scroll_id: id });
  return total;
}

/** The time to drain the source and discard the bytes, with a reader for each core (at most four) and no start-up. */
export function limitOf(data: Data, format: 'csv' | 'jsonl'): Contender {
  const readers = Math.min(availableParallelism(), 4);
  const share = Math.ceil(data.records / readers);
  const drain = (gt: number, lte: number): Promise<number> =>
    data.source === 'search'
      ? drainScroll(data, { gt, lte })
      : drainCopy(data.url, copyStatement(data, format, `id > ${gt} and id <= ${lte}`));
  return {
    name: 'limit',
    async run() {
      const start = performance.now();
      const counts = await Promise.all(Array.from({ length: readers }, (_, n) => drain(n * share, (n + 1) * share)));
      const read = counts.reduce((sum, count) => sum + count);
      if (read !== data.records) throw new Error(`drained ${read} of ${data.records} records`);
      return { seconds: (performance.now() - start) / 1000 };
    },
  };
}
