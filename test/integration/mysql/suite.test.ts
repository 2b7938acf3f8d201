import { sourceSuite } from '../../suites/source.ts';
import { fileDatabase, open, table, withParts } from './support.ts';

const database = fileDatabase();

sourceSuite('MySQL', async () => {
  const { url, table: name } = await table(
    database,
    'id bigint primary key, seq bigint, at timestamp(6) null, note mediumtext, key (at), key (seq)',
  );
  return {
    port: Number(new URL(url).port),
    put: (records) =>
      database.sql(`set time_zone = '+00:00'; replace into ${name} values ?`, [
        records.map(({ id, seq, at, note }) => [id, seq, at?.replace('Z', ''), note]),
      ]),
    remove: (ids) => database.sql(`delete from ${name} where id in (?)`, [ids]),
    open: ({ cursor, timezone }, port) =>
      open({ url: port ? withParts(url, { port }) : url, table: name }, cursor, timezone),
  };
});
