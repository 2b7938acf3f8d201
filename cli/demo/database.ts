import { PGlite } from '@electric-sql/pglite';
import { PGLiteSocketServer } from '@electric-sql/pglite-socket';

export interface DemoDatabase {
  url: string;
  addTrades(count: number): Promise<void>;
  ids(): Promise<number[]>;
  stop(): Promise<void>;
}

const TABLE = `
  create table trades (
    id bigint generated always as identity primary key,
    collected_at timestamptz not null default now(),
    kind text not null,
    amount numeric(14, 2) not null,
    city text not null
  );
  create index on trades (collected_at)`;

const INSERT = `
  insert into trades (kind, amount, city)
  select ('{buy,sell,refund}'::text[])[n % 3 + 1], random() * 10000, ('{Zürich,São Paulo,東京,Austin}'::text[])[n % 4 + 1]
  from generate_series(1, $1::int) n`;

/** PostgreSQL in this process's memory, on a free loopback port, with an empty table of trades. */
export async function startDatabase(): Promise<DemoDatabase> {
  const db = await PGlite.create();
  await db.exec(TABLE);
  const server = new PGLiteSocketServer({ db, host: '127.0.0.1', port: 0, maxConnections: 8 });
  await server.start();
  return {
    url: `postgres://postgres@${server.getServerConn()}/postgres?sslmode=disable`,
    async addTrades(count) {
      await db.query(INSERT, [count]);
    },
    async ids() {
      return (await db.query<{ id: number }>('select id from trades order by id')).rows.map((row) => row.id);
    },
    async stop() {
      await server.stop();
      await db.close();
    },
  };
}
