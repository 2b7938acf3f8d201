// The trades in tables of their own, in either kind of database.
import { mysqlSql } from '../test/servers/mariadb.ts';
import { sql } from '../test/servers/postgres.ts';
import type { Database } from '../test/support/scratch.ts';
import { createMysql } from '../test/support/scratch-mysql.ts';
import type { Data } from './data.ts';
import type { Stage } from './stage.ts';

const COLUMNS = {
  id: ['bigint primary key'],
  collected_at: ['timestamptz', 'timestamp(6) not null'],
  account: ['text', 'varchar(20)'],
  kind: ['text', 'varchar(20)'],
  amount: ['decimal(14, 2)'],
  city: ['text', 'varchar(20)'],
  flagged: ['boolean'],
  ip: ['text', 'varchar(20)'],
  note: ['text'],
};
export const NAMES = Object.keys(COLUMNS);
/** `place` is 0 for PostgreSQL and -1 for MariaDB. */
export const definition = (place: 0 | -1): string =>
  `create table trades (${Object.entries(COLUMNS).map(([name, types]) => `${name} ${types.at(place)}`)})`;

export async function scratch(stage: Stage, create: Promise<Database>): Promise<Database> {
  const database = await create;
  stage.defer(() => database.drop());
  return database;
}

export const inMariadb = (stage: Stage, data: Data): Promise<Database> =>
  stage.once('mariadb trades', () => copyToMariadb(stage, data));

async function copyToMariadb(stage: Stage, data: Data): Promise<Database> {
  const source = await scratch(stage, createMysql(await stage.mysqlUrl()));
  await source.sql(`${definition(-1)}; create index collected on trades (collected_at)`);
  const list = NAMES.map((name) => (name === 'collected_at' ? `(collected_at at time zone 'UTC')::text` : name));
  for (let after = 0; after < data.records; after += 20_000) {
    const rows = await sql(
      data.url,
      `select ${list} from ${data.name} where id between ${after + 1} and ${after + 20_000}`,
    );
    await mysqlSql(source.url, 'insert into trades values ?', [rows.map(Object.values)]);
  }
  await source.sql('analyze table trades');
  return source;
}
