import { once } from 'node:events';
import { chmodSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { runJob } from '../../../index.ts';
import { startSftp } from '../../servers/sftp.ts';
import { logs } from '../../unit/file/support.ts';
import { ids, project } from './support.ts';

test('a folder that refuses files is one problem, worded alike on each try, until a retry', async () => {
  const server = await startSftp();
  onTestFinished(() => server.stop());
  const { host, port, username, privateKey, hostKey } = server;
  const directory = await server.folder();
  const destination = { type: 'sftp', host, port, username, privateKey, hostKey, directory };
  const job = await project({ source: { slices: 2 }, destination, retry: { interval: 'off' } });
  chmodSync(directory, 0o555);
  const { failures } = await job.json('run');
  expect(failures).toMatchObject([
    { message: expect.stringMatching(/^3 files parked .*_00000\d.jsonl \(temporary\)/) },
  ]);
  expect((await job.run('retry')).code).toBe(1);
  expect((await job.json('status')).problems).toEqual(failures);
  chmodSync(directory, 0o777);
  expect((await job.run('retry')).code).toBe(0);
  expect(job.delivered()).toEqual(ids(1, 5));
});

async function webhook() {
  const posts: unknown[] = [];
  const server = createServer(async (request, response) => {
    posts.push(await json(request));
    response.end();
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  return { posts, url: `http://127.0.0.1:${server.address().port}/` };
}

test('a job whose reference cannot be read tells its webhook once, and again when it recovers', async () => {
  const { posts, url } = await webhook();
  const job = await project({ webhook: '${env:HOOK_URL}' });
  const file = join(job.cwd, '.env');
  const [hook, database] = [`HOOK_URL=${url}\n`, readFileSync(file, 'utf8')];
  writeFileSync(file, hook);
  expect([(await job.run('run')).code, (await job.run('run')).code]).toEqual([2, 2]);
  writeFileSync(file, hook + database);
  expect((await job.run('run')).code).toBe(0);
  expect(posts).toMatchObject([
    { event: 'failed', text: expect.stringContaining('ORDERS_URL is not set') },
    { event: 'recovered' },
  ]);
});

async function loseALine(log, run) {
  log.append('app.log', 'a\n');
  await run();
  log.append('app.log', 'lost\n');
  log.rotate();
  log.append('app.log', 'b\n');
  log.rotate();
  log.remove('app.log.2');
  await run();
}

test('the webhook hears of lines that were rotated away unread', async () => {
  const { posts, url } = await webhook();
  const log = logs({}, { webhook: url });
  const run = () => runJob(log.job(), { state: join(log.root, 'state') });
  await loseALine(log, run);
  expect(posts).toMatchObject([{ event: 'failed', text: expect.stringMatching(/app\.log.*is gone/) }]);
});

test('the webhook hears of lost lines although the job is failing already', async () => {
  const { posts, url } = await webhook();
  const log = logs({}, { webhook: url, destination: { type: 'directory', path: '/dev/null/out' } });
  const run = () => runJob(log.job(), { state: join(log.root, 'state') });
  await loseALine(log, run);
  await run();
  expect(posts).toMatchObject([
    { event: 'failed' },
    { event: 'failed', text: expect.stringMatching(/app\.log.*is gone/) },
  ]);
});
