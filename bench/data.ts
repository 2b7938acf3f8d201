import { searchRequest } from '../test/servers/opensearch.ts';
import { sql } from '../test/servers/postgres.ts';
import { loadTradesIndex, loadTradesTable, type Trades } from '../test/support/trades.ts';
import type { Stage } from './stage.ts';

export interface DataSpec extends Pick<Trades, 'width' | 'skewed' | 'unindexed'> {
  source: 'search' | 'postgres';
  /** Times the base table's record count. */
  scale?: number;
  /** Puts the records in the last half day, which is within the default look-back. */
  recent?: boolean;
  sourceRoundTripMs?: number;
}

export interface Data {
  source: DataSpec['source'];
  url: string;
  /** Of the table or index. */
  name: string;
  records: number;
}

type Named = Trades & { name: string };

/** Each loader leaves data that is complete as it is, so running servers keep it from one benchmark to the next. */
async function loadTable(url: string, trades: Named): Promise<void> {
  const [table] = await sql<{ found: boolean }>(url, 'select to_regclass($1) is not null as found', [trades.name]);
  if (table?.found && !trades.start) return;
  console.error(`Loading the table ${trades.name}`);
  await sql(url, `drop table if exists ${trades.name}`);
  await loadTradesTable(url, trades);
  await sql(url, 'checkpoint');
}

async function loadIndex(url: string, postgresUrl: string, trades: Named): Promise<void> {
  const index = `${url}/${trades.name}`;
  const { count } = await searchRequest<{ count: number }>(`${index}/_count?ignore_unavailable=true`);
  if (count === trades.records && !trades.start) return;
  console.error(`Loading the index ${trades.name}`);
  await searchRequest(`${index}?ignore_unavailable=true`, 'DELETE');
  await loadTradesIndex(url, postgresUrl, trades);
  // Merges that are still due would otherwise run during the timings.
  await searchRequest(`${index}/_forcemerge`, 'POST');
}

export async function prepareData(stage: Stage, spec: DataSpec): Promise<Data> {
  const { source, width, skewed, unindexed, recent } = spec;
  const records = Math.ceil(stage.records * (spec.scale ?? 1));
  const traits = [width, skewed && 'skewed', unindexed && 'unindexed', recent && 'recent'].filter(Boolean);
  const name = ['bench_trades', records, ...traits].join('_');
  const span = recent ? { start: new Date(Date.now() - 13 * 3_600_000), hours: 12 } : {};
  const trades = { name, records, width, skewed, unindexed, ...span };
  const postgresUrl = await stage.postgresUrl();
  const url = new URL(source === 'search' ? await stage.searchUrl() : postgresUrl);
  await stage.once(`${source} ${name}`, () =>
    source === 'search' ? loadIndex(url.origin, postgresUrl, trades) : loadTable(postgresUrl, trades),
  );
  url.port = String(await stage.distant(Number(url.port), spec.sourceRoundTripMs));
  return { source, url: url.href.replace(/\/$/, ''), name, records };
}

export function copyStatement(data: Data, format: 'csv' | 'jsonl', where = 'true'): string {
  if (format === 'csv') return `copy (select * from ${data.name} where ${where}) to stdout (format csv)`;
  // COPY's text format would double every backslash. CSV with a quote and a delimiter that never occur changes nothing.
  const raw = `format csv, quote e'\\x01', delimiter e'\\x02'`;
  return `copy (select row_to_json(t) from ${data.name} t where ${where}) to stdout (${raw})`;
}
