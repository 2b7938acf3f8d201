import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { startMoto } from '../../servers/moto.ts';
import { startProftpd } from '../../servers/proftpd.ts';
import { startSftp } from '../../servers/sftp.ts';
import { startVsftpd } from '../../servers/vsftpd.ts';
import { connect } from '../../suites/file-destination.ts';
import { ferry } from '../../support/ferry.ts';
import { startProxy } from '../../support/proxy.ts';
import { createDatabase, type Database } from '../../support/scratch.ts';
import { tempFolder } from '../../support/temp.ts';
import { tableFeed } from '../pipeline/support.ts';
import { forThisTest, placeOn } from './places.ts';

const ROWS = 1200;
const PER_FILE = 100;
const deny = (commands) => [`<Limit ${commands}>`, 'DenyAll', '</Limit>'];

let database: Database;
beforeAll(async () => {
  database = await createDatabase();
  await database.sql(`create table rows as select id, repeat('x', 500) as text from generate_series(1, ${ROWS}) id`);
});
afterAll(() => database?.drop());

/** Gives a function that runs a command on the job, with changes to its destination. */
function jobTo(destination: object) {
  const cwd = tempFolder();
  return (command: string, changes: object = {}) => {
    const job = {
      source: { type: 'postgres', url: database.url, table: 'rows' },
      cursor: { field: 'id' },
      files: { name: 'rows_{window}_{seq}.jsonl', maxRecords: PER_FILE },
      destination: { ...destination, ...changes },
    };
    writeFileSync(join(cwd, 'job.yml'), JSON.stringify(job));
    return ferry([command, 'job.yml'], { cwd });
  };
}

function expectEveryRowOnce(directory: string, others: RegExp = /^$/) {
  const names = readdirSync(directory).filter((name) => !others.test(name));
  expect(names).toHaveLength(ROWS / PER_FILE);
  const lines = names.flatMap((name) => readFileSync(join(directory, name), 'utf8').trimEnd().split('\n'));
  expect(lines.map((line) => JSON.parse(line).id).sort((a, b) => a - b)).toEqual(
    Array.from({ length: ROWS }, (_, i) => i + 1),
  );
}

describe('with default settings', () => {
  test.each([
    ['OpenSSH with no stat, list, chmod or POSIX rename', () => startSftp({ sftpFlags: '-p open,close,write,rename' })],
    [
      'vsftpd with no size, list or chmod',
      () => startVsftpd({ config: ['cmds_denied=SIZE,MDTM,LIST,NLST,STAT,SITE'] }),
    ],
    ['vsftpd that allows two connections', () => startVsftpd({ config: ['max_per_ip=2'] })],
    [
      "ProFTPD's SFTP that allows two connections",
      () => startProftpd({ protocol: 'sftp', config: ['MaxClientsPerUser 2'] }),
    ],
  ])('everything arrives on %s', async (_name, start) => {
    const { settings, directory } = await placeOn(await forThisTest(start()));
    expect(await jobTo(settings)('run')).toMatchObject({ code: 0 });
    expectEveryRowOnce(directory);
  });

  test.each([
    ['SFTP', 'cut', startSftp],
    ['FTP', 'reset', startVsftpd],
  ])('an %s link that is %s mid-file is retried, and leaves no litter', async (name, action, start) => {
    const server = await forThisTest(start());
    const proxy = await forThisTest(startProxy(server, { ftp: name === 'FTP' }));
    const { settings, directory } = await placeOn(server, { port: proxy.port });
    proxy.inject({ action, direction: 'up', afterBytes: 20_000 });
    expect(await jobTo(settings)('run')).toMatchObject({ code: 0 });
    expect(proxy.stats.faults).toBe(1);
    expectEveryRowOnce(directory);
  });

  test('a short file that an FTP server took for whole is never published', async () => {
    const server = await forThisTest(startVsftpd());
    const proxy = await forThisTest(startProxy(server, { ftp: true }));
    const { settings, directory } = await placeOn(server, { port: proxy.port });
    proxy.inject({ action: 'cut', direction: 'up', afterBytes: 20_000 });
    const run = jobTo(settings);
    await run('run');
    expect(proxy.stats.faults).toBe(1);
    expect(await run('run')).toMatchObject({ code: 0 });
    expectEveryRowOnce(directory);
  });

  test('everything arrives in a bucket', async () => {
    const moto = await forThisTest(startMoto());
    const url = `s3://${await moto.createBucket()}/in`;
    const settings = {
      type: 's3',
      url,
      endpoint: moto.url,
      region: 'us-east-1',
      accessKeyId: 'test',
      secretAccessKey: 'dummy-key',
    };
    expect(await jobTo(settings)('run')).toMatchObject({ code: 0 });
    expect(await (await connect(settings)).list('.')).toHaveLength(ROWS / PER_FILE);
    const missing = await jobTo({ ...settings, url: 's3://no-such-bucket' })('run');
    expect(missing).toMatchObject({ code: 1, stderr: expect.stringContaining('s3://no-such-bucket') });
  });
});

test.each([
  ['OpenSSH', () => startSftp({ sftpFlags: '-P rename,posix-rename' })],
  ['ProFTPD', () => startProftpd({ protocol: 'ftp', config: deny('RNFR RNTO') })],
])('%s with no rename: the error offers direct writes, and they deliver', async (_name, start) => {
  const { settings, directory } = await placeOn(await forThisTest(start()));
  const run = jobTo(settings);
  expect(await run('run')).toMatchObject({ code: 1, stderr: expect.stringContaining('publish: direct') });
  expect(readdirSync(directory)).toEqual([]);
  expect(await run('run', { publish: 'direct' })).toMatchObject({ code: 0 });
  expectEveryRowOnce(directory, /\.done$/);
  expect(readdirSync(directory)).toHaveLength((2 * ROWS) / PER_FILE);
});

test("another sender's file keeps its name and its bytes, where a rename would overwrite", async () => {
  const { settings, directory, peek } = await placeOn(await forThisTest(startProftpd({ protocol: 'sftp' })));
  writeFileSync(join(directory, 'rows_1_3.jsonl'), 'theirs');
  expect(await jobTo(settings)('run')).toMatchObject({ code: 1, stderr: expect.stringContaining('rows_1_3.jsonl') });
  expect(`${await peek('rows_1_3.jsonl')}`).toBe('theirs');
  expect(readdirSync(directory)).toHaveLength(ROWS / PER_FILE);
});

test('a server that lets only one client sign in at a time gets every file', async () => {
  const server = await forThisTest(startSftp({ config: ['MaxStartups 1'] }));
  const { settings, directory } = await placeOn(server);
  const distant = await forThisTest(startProxy(server, { delayMs: 20 }));
  expect(await jobTo({ ...settings, port: distant.port })('run')).toMatchObject({ code: 0 });
  expect(distant.stats.total).toBeGreaterThan(server.log().match(/Accepted /g).length);
  expectEveryRowOnce(directory);
});

test('a window of one file takes one sign-in', async () => {
  const server = await forThisTest(startSftp());
  const { settings } = await placeOn(server);
  const distant = await forThisTest(startProxy(server, { delayMs: 100 }));
  const { feed } = await tableFeed(10, { destination: { ...settings, path: undefined, port: distant.port } });
  await feed.exits(0, 'run');
  expect(distant.stats.total).toBe(1);
});

test('no host key, then a wrong password: one sign-in in all, and nothing is lost', async () => {
  const server = await forThisTest(startSftp());
  const { settings, directory } = await placeOn(server);
  const run = jobTo(settings);
  expect(await run('run', { hostKey: undefined })).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(server.hostKey),
  });
  const refused = await run('run', { password: 'not-this-one' });
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('refused the sign-in') });
  expect(refused.stderr).not.toContain('not-this-one');
  expect(server.log().match(/Failed password/g)).toHaveLength(1);
  expect(await run('run')).toMatchObject({ code: 0 });
  expectEveryRowOnce(directory);
});
