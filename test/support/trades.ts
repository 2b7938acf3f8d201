import pg from 'pg';
import { searchRequest } from '../servers/opensearch.ts';
import { sql } from '../servers/postgres.ts';

/** The benchmark's table: about 280 bytes a record as JSON Lines, with ids 1 to `records`, evenly over one day. */
export interface Trades {
  records: number;
  /** Of the table or index. By default `trades`. */
  name?: string;
  /** `wide` has a 20 KB note, and `tiny` only the id and the time. */
  width?: 'wide' | 'tiny';
  /** Puts 90% of the records within one second. */
  skewed?: boolean;
  /** Leaves out the table's index on `collected_at`. */
  unindexed?: boolean;
  /** Records lie in `(start, start + hours]`. By default the 24 hours of 2026-01-01 UTC. */
  start?: Date;
  hours?: number;
}

const cycle = (...values: string[]): string => `('{${values.join(',')}}'::text[])[n % ${values.length} + 1]`;
const scatter = (salt: number, bits: number): string => `(hashint8extended(n, ${salt}) & ${2 ** bits - 1})`;
const digest = (salt: number): string => `md5('${salt}:' || n)`;

/** How far into its span record `n` lies, in seconds. */
function secondsIn({ records, skewed, hours = 24 }: Trades): string {
  const span = hours * 3600;
  const even = `n::numeric * ${span} / ${records}`;
  const [first, last] = [Math.floor(records * 0.05), Math.floor(records * 0.95)];
  if (!skewed) return even;
  return `case when n > ${first} and n <= ${last} then ${span / 2} + (n - 1)::numeric / ${records} else ${even} end`;
}

function selectTrades(trades: Trades, firstId: number, lastId: number): string {
  const start = (trades.start ?? new Date('2026-01-01T00:00:00Z')).toISOString();
  const keys = { id: 'n', collected_at: `'${start}'::timestamptz + make_interval(secs => ${secondsIn(trades)})` };
  const details = {
    account: `to_char(${scatter(1, 20)}, '"ACC-"FM00000000')`,
    kind: cycle('buy', 'sell', 'refund', 'transfer'),
    amount: `(${scatter(2, 23)} * 0.01)::numeric(14, 2)`,
    city: cycle('长沙', 'Zürich', 'São Paulo', 'Austin', '東京'),
    flagged: 'n % 7 = 0',
    ip: `concat_ws('.', 10, n % 250, n % 199, n % 97)`,
    note:
      trades.width === 'wide'
        ? `(select string_agg(md5(part || ':' || n), ' ') from generate_series(1, 606) part)`
        : `case when n % 11 > 0 then format('order "%s", %s %s', ${digest(1)}, ${digest(2)}, ${digest(3)}) end`,
  };
  const columns = Object.entries(trades.width === 'tiny' ? keys : { ...keys, ...details });
  const list = columns.map(([name, value]) => `${value} as ${name}`).join(', ');
  return `select ${list} from generate_series(${firstId}::bigint, ${lastId}) n`;
}

/** Creates the table in the database at `url`. */
export async function loadTradesTable(url: string, trades: Trades): Promise<void> {
  const table = pg.escapeIdentifier(trades.name ?? 'trades');
  await sql(
    url,
    `create table ${table} as ${selectTrades(trades, 1, trades.records)};
     alter table ${table} add primary key (id);
     ${trades.unindexed ? '' : `create index on ${table} (collected_at)`}`,
  );
  await sql(url, `vacuum (freeze, analyze) ${table}`);
}

const properties = {
  id: { type: 'long' },
  collected_at: { type: 'date' },
  account: { type: 'keyword' },
  kind: { type: 'keyword' },
  amount: { type: 'scaled_float', scaling_factor: 100 },
  city: { type: 'keyword' },
  flagged: { type: 'boolean' },
  ip: { type: 'ip' },
  // An export reads only the stored source, and indexing this would take most of the loading time.
  note: { type: 'text', index: false },
};

/** Creates the index, with the same records as the table. Any database will do: it only computes them. */
export async function loadTradesIndex(searchUrl: string, postgresUrl: string, trades: Trades): Promise<void> {
  const index = `${searchUrl}/${trades.name ?? 'trades'}`;
  await searchRequest(index, 'PUT', {
    settings: { number_of_replicas: 0, refresh_interval: -1, 'translog.durability': 'async' },
    mappings: { properties },
  });
  const batch = trades.width === 'wide' ? 250 : 20_000;
  for (let first = 1; first <= trades.records; first += batch) {
    const select = selectTrades(trades, first, Math.min(first + batch - 1, trades.records));
    const rows = await sql<{ json: string }>(postgresUrl, `select row_to_json(t)::text as json from (${select}) t`);
    const body = rows.map(({ json }) => `{"index":{}}\n${json}\n`).join('');
    const answer = await searchRequest<{ items?: unknown[] }>(`${index}/_bulk?filter_path=items.*.error`, 'POST', body);
    if (answer.items) throw new Error(`A document was refused: ${JSON.stringify(answer.items[0])}`);
  }
  await searchRequest(`${index}/_settings`, 'PUT', { refresh_interval: null });
  await searchRequest(`${index}/_refresh`, 'POST');
}
