import { randomBytes } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { freePort, host, serverFolder, startDaemon } from '../../servers/daemon.ts';
import { debianProgram } from '../../servers/install.ts';
import { startSftp } from '../../servers/sftp.ts';
import { startVsftpd } from '../../servers/vsftpd.ts';
import { connect, digest, open, publish, stage } from '../../suites/file-destination.ts';
import { startProxy } from '../../support/proxy.ts';
import { forThisTest, placeOn } from './places.ts';

const bytes = randomBytes(1_000_000);

describe.each([
  ['SFTP', startSftp],
  ['FTP', startVsftpd],
])('%s on a bad link', (name, start) => {
  let server: Awaited<ReturnType<typeof start>>;
  beforeAll(async () => {
    server = await start();
  });
  afterAll(() => server?.stop());

  async function throughProxy(stallTimeout) {
    const proxy = await forThisTest(startProxy(server, { ftp: name === 'FTP' }));
    return { proxy, ...(await placeOn(server, { port: proxy.port, stallTimeout })) };
  }

  test.each(['cut', 'reset', 'stall'])(
    'a %s mid-file is never a refusal, and the next connection works',
    async (action) => {
      const { proxy, settings, peek } = await throughProxy(action === 'stall' ? '1500ms' : '60s');
      const destination = await open(settings);
      const session = await connect(destination);
      async function* interrupted() {
        yield bytes;
        proxy.disrupt(action);
        yield bytes;
      }
      await expect(session.write('.a.part', interrupted(), 'a')).rejects.toMatchObject({ kind: 'transient' });
      await publish(await connect(destination), 'a', bytes);
      expect(digest(await peek('a'))).toBe(digest(bytes));
    },
  );

  test('a rename whose answer is lost is not a refusal', async () => {
    const { proxy, settings, peek } = await throughProxy('60s');
    const session = await connect(settings);
    const [first, second] = [await stage(session, 'a', 'x'), await stage(session, 'b', 'x')];
    await session.size(first);
    const before = proxy.stats.down;
    await session.rename(first, 'a');
    proxy.inject({ action: 'reset', direction: 'down', afterBytes: proxy.stats.down - before - 10 });
    await expect(session.rename(second, 'b')).rejects.toMatchObject({ kind: 'transient' });
    expect(`${await peek('b')}`).toBe('x');
  });

  test('a slow source is no stall, nor is a busy process', async () => {
    const { settings, peek } = await placeOn(server, { stallTimeout: '1s' });
    const session = await connect(settings);
    async function* slow() {
      yield Buffer.from('a');
      await sleep(1200);
      yield Buffer.from('b');
    }
    await session.write('a', slow(), 'a');
    const size = session.size('a');
    setImmediate(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1200));
    expect([await size, `${await peek('a')}`]).toEqual([2, 'ab']);
  });

  test('a server that is down or silent is `unavailable`, by name', async () => {
    const { proxy, settings } = await throughProxy('200ms');
    proxy.inject({ action: 'stall', direction: 'down', afterBytes: 0 });
    const unavailable = (cause) => ({ kind: 'unavailable', message: expect.stringMatching(`127.0.0.1.*${cause}`) });
    await expect(connect(settings)).rejects.toMatchObject(unavailable('stallTimeout'));
    await expect(connect({ ...settings, port: await freePort() })).rejects.toMatchObject(unavailable('ECONNREFUSED'));
  });
});

test.each([
  ['SFTP', startSftp, {}, 1],
  ['FTP', startVsftpd, {}, 22],
  ['implicit FTPS', () => startVsftpd({ tls: 'implicit' }), { tls: 'implicit' }, 22],
])('%s goes through a SOCKS5 proxy', async (_name, start, more, connections) => {
  const [program, folder, port] = await Promise.all([
    debianProgram('microsocks', ['microsocks']),
    serverFolder('socks'),
    freePort(),
  ]);
  const args = ['-i', host, '-p', `${port}`, '-u', 'ferry', '-P', 'p@ss word'];
  const counter = await forThisTest(startProxy(await forThisTest(startDaemon({ program, folder, port, args }))));
  const server = await forThisTest(start());
  // FTP's replies take this way and its data does not, so a download begins before it is announced.
  const slow = await forThisTest(startProxy(server, { delayMs: 5 }));
  const { settings, peek } = await placeOn(server, { ...more, port: slow.port });
  const session = await connect({ ...settings, proxy: `socks5://ferry:p%40ss%20word@${host}:${counter.port}` });
  for (let index = 0; index < 20; index++) await publish(session, `${index}`, bytes.subarray(0, (index % 2) * 20_000));
  await publish(session, 'b', bytes);
  expect([digest(await peek('b')), counter.stats.total]).toEqual([digest(bytes), connections]);
  expect(digest(await buffer(session.read('b')))).toBe(digest(bytes));
  const error = await connect({ ...settings, proxy: `socks5://ferry:guess@${host}:${port}` }).catch((one) => one);
  expect(error).toMatchObject({ kind: 'unavailable', message: expect.stringContaining(`proxy ${host}:${port}`) });
  expect(error.message).not.toContain('guess');
});
