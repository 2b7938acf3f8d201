import { randomBytes } from 'node:crypto';
import { chmodSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { startProftpd } from '../../servers/proftpd.ts';
import { startVsftpd } from '../../servers/vsftpd.ts';
import { chunks, connect, digest, open, publish, stage } from '../../suites/file-destination.ts';
import { forThisTest, placeOn, worksLockedDown } from './places.ts';

const deny = (commands) => [`<Limit ${commands}>`, 'DenyAll', '</Limit>'];
const proftpdTls = (version, ...config) =>
  startProftpd({ protocol: 'ftps', config: [`TLSProtocol ${version}`, ...config] });
// Tests reach loopback only, so an address there that the server does not listen on plays the private one.
const behindNat = ['pasv_address=127.0.0.2', 'cmds_denied=EPSV'];

describe('FTPS that requires session reuse', () => {
  const noise = randomBytes(5_000_000);
  const files = Array.from({ length: 100 }, (_, index) =>
    noise.subarray(0, Math.round(noise.length * (index / 99) ** 24)),
  );

  test.each([
    ['vsftpd, a private PASV address, no EPSV', 'explicit', () => startVsftpd({ tls: 'explicit', config: behindNat })],
    ['vsftpd', 'implicit', () => startVsftpd({ tls: 'implicit' })],
    ['ProFTPD on TLS 1.2', 'explicit', () => proftpdTls('TLSv1.2')],
    ['ProFTPD on TLS 1.3', 'explicit', () => proftpdTls('TLSv1.3')],
    ['ProFTPD on TLS 1.2', 'implicit', () => proftpdTls('TLSv1.2', 'TLSOptions UseImplicitSSL')],
    ['ProFTPD on TLS 1.3', 'implicit', () => proftpdTls('TLSv1.3', 'TLSOptions UseImplicitSSL')],
  ])('%s, %s: 100 files of 0 B to 5 MB arrive whole', async (_name, tls, start) => {
    const { settings, peek } = await placeOn(await forThisTest(start()), { tls });
    const destination = await open(settings);
    const sessions = await Promise.all([1, 2, 3, 4].map(() => connect(destination)));
    await Promise.all(files.map((bytes, index) => publish(sessions[index % 4], `${index}`, bytes)));
    for (const [index, bytes] of files.entries()) expect(digest(await peek(`${index}`))).toBe(digest(bytes));
  });
});

describe('signing in', () => {
  test('the certificate is verified before the password goes', async () => {
    const server = await forThisTest(startVsftpd({ tls: 'explicit', config: ['log_ftp_protocol=YES'] }));
    const { settings } = await placeOn(server);
    for (const change of [{ ca: undefined }, { serverName: 'other.example' }]) {
      await expect(connect({ ...settings, ...change })).rejects.toMatchObject({
        kind: 'unavailable',
        next: expect.stringContaining('destination.ca'),
      });
    }
    await expect(connect({ ...settings, ca: './ca.pem' })).rejects.toMatchObject({ kind: 'usage' });
    await expect(connect({ ...settings, tls: 'implicit' })).rejects.toMatchObject({
      next: expect.stringContaining('explicit'),
    });
    expect(server.log()).not.toContain('"USER');
    await publish(await connect({ ...settings, serverName: 'localhost' }), 'a', 'x');
    expect(server.log()).toContain('"USER');
  });

  test('a server without TLS never gets a password meant for FTPS', async () => {
    const server = await forThisTest(startVsftpd({ config: ['log_ftp_protocol=YES'] }));
    await expect(connect((await placeOn(server, { type: 'ftps' })).settings)).rejects.toThrow(/refused TLS/);
    expect(server.log()).not.toContain('"USER');
  });

  test('a wrong password and a full server are `unavailable`', async () => {
    const { settings } = await placeOn(await forThisTest(startVsftpd({ config: ['max_clients=1'] })));
    const first = await connect(settings);
    await expect(connect(settings)).rejects.toMatchObject({
      kind: 'unavailable',
      message: expect.stringContaining('421'),
    });
    await first.close();
    await expect
      .poll(() => connect({ ...settings, password: 'wrong' }).catch((error) => error), { timeout: 20_000 })
      .toMatchObject({ kind: 'unavailable', message: expect.stringContaining('530') });
  });
});

describe('an ambiguous 550', () => {
  test.each([
    ['vsftpd', () => startVsftpd({ config: ['cmds_denied=SIZE,MDTM,LIST,NLST,STAT,SITE,DELE,CWD,PWD'] })],
    ['ProFTPD', () => startProftpd({ protocol: 'ftp', config: deny('SIZE MDTM DIRS SITE_CHMOD DELE') })],
  ])('a locked-down %s takes files, hides them, and still keeps an existing one', (_name, start) =>
    worksLockedDown(start()),
  );

  test.each([
    ['vsftpd', () => startVsftpd()],
    ['ProFTPD', () => startProftpd({ protocol: 'ftp' })],
  ])('on %s, a file in a folder that cannot be read or entered is not absent', async (_name, start) => {
    const { settings, directory } = await placeOn(await forThisTest(start()));
    const first = await connect(settings);
    await publish(first, 'a', 'there');
    chmodSync(directory, 0o300);
    expect([await first.size('a'), await first.size('b'), await first.list('.')]).toEqual([5, 'absent', 'hidden']);
    chmodSync(directory, 0);
    for (const session of [first, await connect(settings)]) {
      expect(await session.size('a')).toBe('hidden');
      await expect(session.remove('a')).rejects.toMatchObject({ kind: 'refused' });
    }
  });
});

describe('names', () => {
  test('a line break sends no second command', async () => {
    const { settings, directory } = await placeOn(await forThisTest(startVsftpd()));
    const session = await connect(settings);
    await publish(session, 'keep', 'x');
    const name = `a\r\nDELE ${directory}/keep`;
    for (const call of [
      () => session.write(name, chunks('x'), name),
      () => session.rename('keep', name),
      () => session.remove(name),
    ])
      await expect(call()).rejects.toMatchObject({ kind: 'refused', message: expect.stringContaining('line break') });
    expect(await session.list('.')).toEqual(['keep']);
    await expect(open({ ...settings, password: 'a\nb' })).rejects.toMatchObject({ kind: 'usage' });
  });

  test('go in the control encoding, or not at all', async () => {
    const { settings, directory } = await placeOn(await forThisTest(startVsftpd()), { controlEncoding: 'GBK' });
    const session = await connect(settings);
    await publish(session, '交易', 'x');
    await expect(publish(session, '😀', 'x')).rejects.toThrow(/controlEncoding lacks/);
    expect(readdirSync(directory, 'hex').filter((name) => !name.startsWith('2e'))).toEqual(['bdbbd2d7']);
    for (const controlEncoding of ['utf-16le', 'klingon'])
      await expect(open({ ...settings, controlEncoding })).rejects.toMatchObject({ kind: 'usage' });
  });

  test('relative ones start at the home, also after a look into another folder', async () => {
    const server = await forThisTest(startVsftpd());
    const session = await connect((await placeOn(server, { directory: undefined })).settings);
    await publish(session, 'in/a', 'x');
    expect(await session.list('in')).toEqual(['a']);
    for (const name of ['~b', ' c']) await publish(session, name, name);
    expect(['~b', ' c'].map((name) => readFileSync(join(server.root, name), 'utf8'))).toEqual(['~b', ' c']);
  });
});

test('an exceeded quota fails the write with the cause', async () => {
  const { settings } = await placeOn(
    await forThisTest(startProftpd({ protocol: 'ftp', config: ['MaxStoreFileSize 1 Kb'] })),
  );
  const session = await connect(settings);
  for (const size of [2000, 20_000_000]) {
    await expect(stage(session, 'a', Buffer.alloc(size))).rejects.toMatchObject({
      kind: 'refused',
      message: expect.stringMatching(/552.*(quota|large)/i),
    });
  }
  await publish(session, 'a', 'fits');
});

test('keep-alives hold an idle connection, and a dropped one is `transient`', async () => {
  const { settings } = await placeOn(await forThisTest(startVsftpd({ config: ['idle_session_timeout=2'] })));
  const [kept, dropped] = await Promise.all(['100ms', '0s'].map((keepAlive) => connect({ ...settings, keepAlive })));
  await sleep(2500);
  expect(await kept.size('a')).toBe('absent');
  await expect(dropped.size('a')).rejects.toMatchObject({ kind: 'transient' });
});

test('a file takes six commands', async () => {
  const server = await forThisTest(startVsftpd({ config: ['log_ftp_protocol=YES'] }));
  const session = await connect((await placeOn(server)).settings);
  const temporary = await stage(session, 'a', 'x');
  await session.size(temporary);
  await session.rename(temporary, 'a');
  const commands = Array.from(server.log().matchAll(/FTP command: .*?, "(\w+)/g), (match) => match[1]);
  expect(commands.join(' ')).toBe('USER PASS TYPE EPSV STOR SIZE SIZE RNFR RNTO');
});
