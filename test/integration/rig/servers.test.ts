import { readFile } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { Client } from 'basic-ftp';
import SftpClient from 'ssh2-sftp-client';
import { expect, onTestFinished, test } from 'vitest';
import { startSftp } from '../../servers/sftp.ts';
import { startVsftpd } from '../../servers/vsftpd.ts';
import { startProxy } from '../../support/proxy.ts';

test('halting OpenSSH ends its sessions, and it comes back on the same port', async () => {
  const server = await startSftp();
  onTestFinished(server.stop);
  const { host, port, username, password, privateKey } = server;
  const first = new SftpClient('first', { error() {}, end() {}, close() {} });
  await first.connect({ host, port, username, password });
  await server.halt();
  await expect(first.list('.')).rejects.toThrow();
  await server.restart();
  const second = new SftpClient();
  await second.connect({ host, port, username, privateKey });
  expect(await second.cwd()).toBe(server.root);
  await second.end();
});

test("the proxy carries FTP's data channel", async () => {
  const server = await startVsftpd();
  onTestFinished(server.stop);
  const proxy = await startProxy(server, { ftp: true, delayMs: 2 });
  onTestFinished(proxy.stop);
  const client = new Client();
  const account = { host: proxy.host, port: proxy.port, user: server.username };
  await expect(client.access({ ...account, password: 'wrong' })).rejects.toThrow('530');
  await client.access({ ...account, password: server.password });
  await client.uploadFrom(Readable.from([Buffer.alloc(1_000_000)]), 'file');
  client.close();
  expect((await readFile(`${server.root}/file`)).length).toBe(1_000_000);
  expect(proxy.stats.up).toBeGreaterThan(1_000_000);
});
