import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { freePort, host, serverFolder, startDaemon } from '../../servers/daemon.ts';
import { debianProgram } from '../../servers/install.ts';
import { sql } from '../../servers/postgres.ts';
import { readAll } from '../../suites/source-reading.ts';
import { exporter, fileDatabase, open, table, withParts } from './support.ts';

const database = fileDatabase();

it('works through PgBouncer in transaction mode, and leaves nothing in its sessions', async () => {
  const settings = await table(database, 'id int primary key', 'insert into $t select generate_series(1, 600)');
  const [folder, port, server] = [await serverFolder('pgbouncer'), await freePort(), new URL(database.url)];
  const config = join(folder, 'pgbouncer.ini');
  const lines = [
    '[databases]',
    `* = host=${server.hostname} port=${server.port} user=${server.username} password=${server.password}`,
    '[pgbouncer]',
    ...[`listen_addr = ${host}`, `listen_port = ${port}`, 'unix_socket_dir =', 'auth_type = any'],
    ...['pool_mode = transaction', 'default_pool_size = 2', 'server_round_robin = 1'],
  ];
  await writeFile(config, `${lines.join('\n')}\n`);
  const program = await debianProgram('pgbouncer', ['pgbouncer']);
  const pooler = await startDaemon({ program, args: [config], folder, port });
  onTestFinished(() => pooler.stop());

  const url = withParts(database.url, { port });
  const query = `select * from ${settings.table} where id % :n = 0`;
  const source = open({ url, query, parameters: { n: 1 } }, 'id', 'Asia/Tokyo');
  const reads = await Promise.all([1, 2, 3, 4, 5, 6].map((n) => readAll(source, { parameters: { n } })));
  expect(reads.map(({ lines }) => lines.length)).toEqual([600, 300, 200, 150, 120, 100]);
  expect((await exporter(source)()).ids).toHaveLength(600);
  const left = "select name from pg_settings where source = 'session' and name <> 'application_name'";
  expect([...(await sql(url, left)), ...(await sql(url, left))]).toEqual([]);
});
