import { dirname, join } from 'node:path';
import mysql from 'mysql2/promise';
import { type Daemon, freePort, host, runAsServer, serverFolder, startDaemon } from './daemon.ts';
import { debianProgram } from './install.ts';

export interface MariadbServer extends Daemon {
  /** Signs in with every privilege. */
  url: string;
}

const password = 'ferry-test';

/** A connection that takes several statements at once, and gives times and large numbers as text. */
export async function mysqlConnection(url: string): Promise<mysql.Connection> {
  const exact = { dateStrings: true, supportBigNumbers: true, jsonStrings: true };
  const connection = await mysql.createConnection({ uri: url, multipleStatements: true, ...exact });
  return connection.on('error', () => {});
}

/** Runs statements on a connection of their own, and gives the rows of a single one. */
export async function mysqlSql<Row = Record<string, unknown>>(
  url: string,
  text: string,
  values?: unknown[],
): Promise<Row[]> {
  const connection = await mysqlConnection(url);
  try {
    return (await connection.query(text, values))[0] as Row[];
  } finally {
    await connection.end();
  }
}

/** A server of the caller's own; `args` are more options for it. Most tests want `scratchMysql` on the shared one. */
export async function startMariadb({
  args = [],
  env,
}: {
  args?: string[];
  env?: Record<string, string>;
} = {}): Promise<MariadbServer> {
  const program = await debianProgram('mariadbd', ['mariadb-server']);
  const base = dirname(dirname(program.path));
  const folder = await serverFolder('mariadb');
  const common = [
    ...['--no-defaults', `--basedir=${base}`, `--datadir=${join(folder, 'data')}`, `--tmpdir=${folder}`],
    ...['--innodb-log-file-size=32M', '--innodb-flush-log-at-trx-commit=2', '--debug-no-sync'],
  ];
  const install = { ...program, path: join(base, 'bin/mariadb-install-db') };
  await runAsServer(install, [...common, '--auth-root-authentication-method=normal', '--skip-test-db']);
  const port = await freePort();
  const socketPath = join(folder, 'socket');
  const daemon = await startDaemon({
    program,
    args: [
      ...common,
      ...[`--bind-address=${host}`, `--port=${port}`, `--socket=${socketPath}`, '--skip-name-resolve'],
      ...['--character-set-server=utf8mb4', '--max-connections=300', '--max-allowed-packet=64M', ...args],
    ],
    env: { TZ: 'UTC', ...env },
    folder,
    port,
    async probe() {
      const root = await mysql.createConnection({ socketPath, user: 'root' });
      await root.query(`grant all on *.* to ferry@'%' identified by '${password}' with grant option`);
      await root.end();
    },
  });
  return Object.assign(daemon, { url: `mysql://ferry:${password}@${host}:${port}/mysql` });
}
