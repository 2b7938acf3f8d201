import { sourceSuite } from '../../suites/source.ts';
import { toJsonLine } from '../../suites/source-reading.ts';
import { fileDatabase, open, table, withParts } from './support.ts';

const database = fileDatabase();

sourceSuite('PostgreSQL', async () => {
  const { url, table: name } = await table(
    database,
    'id bigint primary key, seq bigint, at timestamptz, note text',
    'create index on $t (at); create index on $t (seq)',
  );
  return {
    port: Number(new URL(url).port),
    put: (records) =>
      database.sql(
        `insert into ${name} select * from json_populate_recordset(null::${name}, $1)
         on conflict (id) do update set (seq, at, note) = (excluded.seq, excluded.at, excluded.note)`,
        [`[${records.map(toJsonLine)}]`],
      ),
    remove: (ids) => database.sql(`delete from ${name} where id = any($1)`, [ids]),
    open: ({ cursor, timezone }, port) =>
      open({ url: port ? withParts(url, { port }) : url, table: name }, cursor, timezone),
  };
});
