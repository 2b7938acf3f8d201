import type { Daemon } from './daemon.ts';
import { startMariadb } from './mariadb.ts';
import { startOpenSearch } from './opensearch.ts';
import { startPostgres } from './postgres.ts';

const starters = {
  FERRY_TEST_POSTGRES_URL: startPostgres,
  FERRY_TEST_MYSQL_URL: startMariadb,
  FERRY_TEST_SEARCH_URL: startOpenSearch,
};
export type SharedVariable = keyof typeof starters;
export const sharedVariables = Object.keys(starters) as SharedVariable[];

/** Starts the shared servers that the environment does not name, and names them there. Gives what stops them. */
export async function startShared(variables = sharedVariables): Promise<() => Promise<void>> {
  const started: Daemon[] = [];
  const stop = async (): Promise<void> => {
    await Promise.all(started.map((server) => server.stop()));
  };
  const results = await Promise.allSettled(
    variables.map(async (variable) => {
      if (process.env[variable]) return;
      const server = await starters[variable]();
      started.push(server);
      process.env[variable] = server.url;
    }),
  );
  const failure = results.find((result) => result.status === 'rejected');
  if (!failure) return stop;
  await stop();
  throw failure.reason;
}

function sharedUrl(variable: SharedVariable): string {
  const url = process.env[variable];
  if (!url) throw new Error(`${variable} is not set. Tests that need a server belong in test/integration.`);
  return url.replace(/\/$/, '');
}

/** The shared PostgreSQL, as its superuser. */
export const postgresUrl = (): string => sharedUrl('FERRY_TEST_POSTGRES_URL');

/** The shared MariaDB, with every privilege. */
export const mysqlUrl = (): string => sharedUrl('FERRY_TEST_MYSQL_URL');

/** The shared search server. */
export const searchUrl = (): string => sharedUrl('FERRY_TEST_SEARCH_URL');

/** The same server, with 127.0.0.1 written as one number, which Ferry takes for another machine. */
export const asRemote = (url: string): string => url.replace('127.0.0.1', '2130706433');
