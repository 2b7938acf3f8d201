import { appendFile, realpath, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import pg from 'pg';
import { type Daemon, freePort, host, runAsServer, serverFolder, startDaemon } from './daemon.ts';
import { debianProgram, type Program } from './install.ts';

export interface PostgresServer extends Daemon {
  /** Signs in as the superuser. Every role needs a password. */
  url: string;
}

export interface PostgresOptions {
  /** Extra lines for postgresql.conf. */
  config?: string[];
}

const password = 'ferry-test';

/** A program of PostgreSQL's, from beside the server: the clients on Debian's PATH are wrappers, and slow to start. */
export async function postgresProgram(name: string): Promise<Program> {
  const initdb = await debianProgram('initdb', ['postgresql']);
  return { ...initdb, path: join(dirname(await realpath(initdb.path)), name) };
}

/** Runs statements on a connection of their own, and gives the rows of a single one. */
export async function sql<Row = Record<string, unknown>>(
  url: string,
  text: string,
  values?: unknown[],
): Promise<Row[]> {
  const client = new pg.Client(url).on('error', () => {});
  await client.connect();
  try {
    return (await client.query(text, values)).rows;
  } finally {
    await client.end();
  }
}

async function serve(folder: string, config: string[]): Promise<PostgresServer> {
  const data = join(folder, 'data');
  await appendFile(join(data, 'postgresql.conf'), `${config.join('\n')}\n`);
  const port = await freePort();
  const url = `postgres://postgres:${password}@${host}:${port}/postgres`;
  const daemon = await startDaemon({
    program: await postgresProgram('postgres'),
    args: ['-D', data, '-h', host, '-p', String(port), '-k', ''],
    folder,
    port,
    probe: () => sql(url, 'select'),
    signal: 'SIGINT',
  });
  return Object.assign(daemon, { url });
}

/** A server of the caller's own. Most tests want `scratchDatabase` on the shared one. */
export async function startPostgres({ config = [] }: PostgresOptions = {}): Promise<PostgresServer> {
  const initdb = await postgresProgram('initdb');
  const folder = await serverFolder('postgres');
  const passwordFile = join(folder, 'password');
  await writeFile(passwordFile, password);
  await runAsServer(initdb, [
    ...['--pgdata', join(folder, 'data'), '--no-sync', '--encoding=UTF8', '--locale=C.UTF-8'],
    ...['--username=postgres', '--auth=scram-sha-256', '--pwfile', passwordFile],
  ]);
  return serve(folder, [
    'fsync = off',
    'max_connections = 300',
    'max_prepared_transactions = 20',
    "timezone = 'UTC'",
    ...config,
  ]);
}

/** A streaming replica that shows each commit `applyDelayMs` late. */
export async function startReplica(
  primary: { url: string },
  { applyDelayMs = 0, config = [] }: PostgresOptions & { applyDelayMs?: number } = {},
): Promise<PostgresServer> {
  const folder = await serverFolder('replica');
  await runAsServer(await postgresProgram('pg_basebackup'), [
    ...['--dbname', primary.url, '--pgdata', join(folder, 'data')],
    ...['--write-recovery-conf', '--checkpoint=fast', '--no-sync'],
  ]);
  return serve(folder, [`recovery_min_apply_delay = ${applyDelayMs}`, ...config]);
}
