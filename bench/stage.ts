import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type SftpServer, startSftp } from '../test/servers/sftp.ts';
import { mysqlUrl, postgresUrl, type SharedVariable, searchUrl, startShared } from '../test/servers/shared.ts';
import { type FtpServer, startVsftpd } from '../test/servers/vsftpd.ts';

/** What cases share. Each thing is made when a case first asks for it, and lasts until `close`. */
export class Stage {
  /** How many records the base table has. */
  readonly records: number;
  /** Jobs run in the packaged functions, not on the command line. */
  readonly inFunctions: boolean;
  readonly #made = new Map<string, Promise<unknown>>();
  readonly #cleanUps: (() => unknown)[] = [];

  constructor(records: number, inFunctions = false) {
    this.inFunctions = inFunctions;
    this.records = records;
  }

  once<T>(key: string, make: () => Promise<T>): Promise<T> {
    if (!this.#made.has(key)) this.#made.set(key, make());
    return this.#made.get(key) as Promise<T>;
  }

  defer(cleanUp: () => unknown): void {
    this.#cleanUps.push(cleanUp);
  }

  server<T extends { stop(): Promise<void> }>(key: string, start: () => Promise<T>): Promise<T> {
    return this.once(key, async () => {
      const server = await start();
      this.defer(() => server.stop());
      return server;
    });
  }

  sftp(): Promise<SftpServer> {
    return this.server('sftp', startSftp);
  }

  ftp(): Promise<FtpServer> {
    return this.server('ftp', startVsftpd);
  }

  postgresUrl(): Promise<string> {
    return this.#shared('FERRY_TEST_POSTGRES_URL').then(postgresUrl);
  }

  mysqlUrl(): Promise<string> {
    return this.#shared('FERRY_TEST_MYSQL_URL').then(mysqlUrl);
  }

  searchUrl(): Promise<string> {
    return this.#shared('FERRY_TEST_SEARCH_URL').then(searchUrl);
  }

  #shared(variable: SharedVariable): Promise<void> {
    return this.once(variable, async () => this.defer(await startShared([variable])));
  }

  /** A port that leads to `port` with the given round trip. */
  async distant(port: number, roundTripMs = 0, ftp = false): Promise<number> {
    if (roundTripMs === 0) return port;
    const options = JSON.stringify({ port, delayMs: roundTripMs / 2, ftp });
    return this.once(options, async () => {
      const proxy = fork(new URL('./latency.ts', import.meta.url), [options]);
      this.defer(() => proxy.kill());
      return (await once(proxy, 'message'))[0];
    });
  }

  /** An empty working folder. */
  async folder(): Promise<string> {
    const folder = await mkdtemp(join(tmpdir(), 'ferry-bench-'));
    this.defer(() => rm(folder, { recursive: true, force: true }));
    return folder;
  }

  async close(): Promise<void> {
    for (const cleanUp of this.#cleanUps.splice(0).reverse()) await cleanUp();
  }
}
