import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { startProxy } from '../../support/proxy.ts';

async function echoThrough(options = {}) {
  const echo = createServer({ allowHalfOpen: true }, (socket) => socket.on('error', () => {}).pipe(socket));
  await once(echo.listen(0, '127.0.0.1'), 'listening');
  const proxy = await startProxy(echo.address(), options);
  onTestFinished(async () => {
    await proxy.stop();
    echo.close();
  });
  return { proxy, send: (bytes) => buffer(connect(proxy.port, proxy.host).end(bytes)) };
}

test('delays each way and keeps the bytes in order', async () => {
  const { proxy, send } = await echoThrough({ delayMs: 30 });
  const bytes = randomBytes(3_000_000);
  const start = performance.now();
  expect((await send(bytes)).equals(bytes)).toBe(true);
  expect(performance.now() - start).toBeGreaterThan(110);
  expect(proxy.stats).toMatchObject({ total: 1, peak: 1, open: 0, up: bytes.length, down: bytes.length });
});

test('cuts one connection after exactly so many bytes', async () => {
  const { proxy, send } = await echoThrough();
  proxy.inject({ action: 'cut', direction: 'down', afterBytes: 100_001 });
  expect((await send(Buffer.alloc(500_000))).length).toBe(100_001);
  expect((await send(Buffer.alloc(500_000))).length).toBe(500_000);
});

test('resets and refuses', async () => {
  const { proxy } = await echoThrough();
  // The socket stays open, so that the reset cannot race an orderly close.
  const send = (text) => {
    const socket = connect(proxy.port, proxy.host);
    socket.write(text);
    return buffer(socket);
  };
  proxy.inject({ action: 'reset', direction: 'up', afterBytes: 2 });
  await expect(send('hello')).rejects.toThrow(/ECONNRESET|EPIPE|ENOTCONN/);
  proxy.refusing = true;
  await expect(send('hello')).rejects.toThrow(/ECONNRESET|EPIPE|ENOTCONN/);
});

test('a stalled connection stays open and silent', async () => {
  const { proxy } = await echoThrough();
  proxy.inject({ action: 'stall', direction: 'up', afterBytes: 0 });
  const client = connect(proxy.port, proxy.host).on('error', () => {});
  client.resume().write('hello');
  await vi.waitFor(() => expect(proxy.stats.faults).toBe(1), 10_000);
  await once(client.setTimeout(100), 'timeout');
  expect([client.bytesRead, client.readyState]).toEqual([0, 'open']);
});
