import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { buffer } from 'node:stream/consumers';

export const s3Error = (status, code, message = code) => ({
  status,
  body: `<Error><Code>${code}</Code><Message>${message}</Message></Error>`,
});

/**
 * Stands between an AWS client and moto, to note each call and to inject what moto never does.
 * A fault's `when` picks calls. Its `action` is an answer `{ status, body }`, a function from the call to an answer,
 * `lose-reply` (the call takes effect), or `drop-body` or `stall-body` (half of the answer's body passes).
 */
export async function startFaultProxy(target) {
  const calls = [];
  const faults = [];
  const sockets = new Set();
  const dead = new WeakSet();

  async function forward({ method, url, headers }, body) {
    const sent = request(target + url, {
      method,
      headers: { ...headers, 'content-length': body.length },
      agent: false,
    });
    const [answer] = await once(sent.end(body), 'response');
    const { connection: _, 'transfer-encoding': __, ...kept } = answer.headers;
    return { status: answer.statusCode, headers: kept, body: await buffer(answer) };
  }

  async function serve(incoming, response) {
    const body = await buffer(incoming);
    if (dead.has(incoming.socket)) return;
    const { pathname, searchParams } = new URL(incoming.url, target);
    const [, caller, service] = /Credential=([^/]+)\/[^/]+\/[^/]+\/([^/]+)/.exec(incoming.headers.authorization) ?? [];
    const [, bucket, ...key] = decodeURIComponent(pathname).split('/');
    const { method, headers } = incoming;
    const operation = headers['x-amz-target']?.split('.')[1];
    const call = { caller, service, method, headers, operation, bucket, key: key.join('/'), query: searchParams };
    call.text = method === 'POST' ? body.toString() : '';
    calls.push(call);
    const fault = faults.find(({ when, left }) => left > 0 && when(call));
    if (fault) fault.left--;
    const action = fault?.action;
    const pass = (text) => forward(incoming, text === undefined ? body : Buffer.from(text));
    const answer = await (typeof action === 'function' ? action(call, pass) : action?.status ? action : pass());
    if (action === 'lose-reply') return incoming.socket.resetAndDestroy();
    const length = method === 'HEAD' ? {} : { 'content-length': Buffer.byteLength(answer.body) };
    response.writeHead(answer.status, { ...answer.headers, ...length });
    if (action !== 'drop-body' && action !== 'stall-body') return response.end(answer.body);
    response.write(
      answer.body.subarray(0, answer.body.length >> 1),
      () => action === 'drop-body' && response.destroy(),
    );
  }

  const server = createServer((incoming, response) => serve(incoming, response).catch(() => response.destroy()));
  server.keepAliveTimeout = 0;
  server.on('connection', (socket) => sockets.add(socket.on('close', () => sockets.delete(socket))));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    calls,
    /** The fault's `left` counts down as it strikes. */
    inject(when, action, times = 1) {
      faults.push({ when, action, left: times });
      return faults.at(-1);
    },
    clear: () => faults.splice(0),
    /** The open connections stay open and never answer again, as after a NAT gateway forgets them. */
    deadenSockets() {
      for (const socket of sockets) dead.add(socket);
      return sockets.size;
    },
    async stop() {
      server.closeAllConnections();
      await once(server.close(), 'close');
    },
  };
}
