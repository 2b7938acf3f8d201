import { onTestFinished } from 'vitest';
import { searchRequest } from '../servers/opensearch.ts';
import { sql } from '../servers/postgres.ts';
import { postgresUrl, searchUrl } from '../servers/shared.ts';
import { uniqueName } from './temp.ts';

export interface Database {
  name: string;
  url: string;
  /** Runs on a connection of its own. */
  sql<Row = Record<string, unknown>>(text: string, values?: unknown[]): Promise<Row[]>;
  drop(): Promise<unknown>;
}

export interface Index {
  name: string;
  /** The server's, without the index. */
  url: string;
  /** `path` follows the index's name, as in `/_count`. */
  request<Answer>(method: string, path: string, body?: unknown): Promise<Answer>;
  /** Indexes documents and makes them visible. Text is stored byte for byte. */
  add(documents: (object | string)[]): Promise<void>;
  drop(): Promise<unknown>;
}

/** An empty database that the caller drops, for use in `beforeAll`. */
export async function createDatabase(serverUrl = postgresUrl()): Promise<Database> {
  const name = uniqueName();
  await sql(serverUrl, `create database ${name}`);
  const url = new URL(`/${name}`, serverUrl).href + new URL(serverUrl).search;
  return {
    name,
    url,
    sql: (text, values) => sql(url, text, values),
    drop: () => sql(serverUrl, `drop database if exists ${name} with (force)`),
  };
}

/** An empty index that the caller drops, for use in `beforeAll`. */
export async function createIndex(body: { mappings?: object; settings?: object } = {}): Promise<Index> {
  const [name, url] = [uniqueName(), searchUrl()];
  const request: Index['request'] = (method, path, content) => searchRequest(`${url}/${name}${path}`, method, content);
  await request('PUT', '', { ...body, settings: { number_of_replicas: 0, ...body.settings } });
  return {
    name,
    url,
    request,
    async add(documents) {
      const lines = documents.map((one) => `{"index":{}}\n${typeof one === 'string' ? one : JSON.stringify(one)}\n`);
      const path = '/_bulk?refresh=true&filter_path=items.*.error';
      const { items } = await request<{ items?: unknown[] }>('POST', path, lines.join(''));
      if (items) throw new Error(`A document was refused: ${JSON.stringify(items[0])}`);
    },
    drop: () => request('DELETE', '?ignore_unavailable=true'),
  };
}

function droppedAfterTest<T extends Database | Index>(scratch: T): T {
  onTestFinished(async () => {
    await scratch.drop();
  });
  return scratch;
}

/** An empty database on the shared server, dropped when the calling test ends. */
export async function scratchDatabase(): Promise<Database> {
  return droppedAfterTest(await createDatabase());
}

/** An empty index on the shared server, dropped when the calling test ends. */
export async function scratchIndex(body?: Parameters<typeof createIndex>[0]): Promise<Index> {
  return droppedAfterTest(await createIndex(body));
}
