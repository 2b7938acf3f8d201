import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Server, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

/** `cut` closes as if all were well, `reset` breaks the connection, `stall` keeps it open and passes nothing more. */
export type FaultAction = 'cut' | 'reset' | 'stall';
export type Direction = 'up' | 'down';

export interface Fault {
  action: FaultAction;
  /** `up` is from the client to the server. */
  direction: Direction;
  /** Counted on each connection by itself, from when the fault is injected. Exactly this many bytes pass. */
  afterBytes: number;
  /** How many connections it hits. By default one. */
  times?: number;
}

export interface ProxyOptions {
  /** Each way, so half the round trip. It does not limit throughput. */
  delayMs?: number;
  /** Also carries the passive data channels of plain FTP. */
  ftp?: boolean;
}

export interface Proxy {
  host: string;
  port: number;
  /** FTP's data channels count towards the bytes only. `faults` is how many injected faults have struck. */
  stats: { open: number; peak: number; total: number; up: number; down: number; faults: number };
  /** While true, new connections are reset. */
  refusing: boolean;
  /** Replaces the pending fault. Without an argument, withdraws it. */
  inject(fault?: Fault): void;
  /** Hits every open connection now. */
  disrupt(action: FaultAction): void;
  stop(): Promise<void>;
}

const host = '127.0.0.1';
// Far more than any window, so that only the endpoints limit what is in flight.
const maxHeldBytes = 64 * 2 ** 20;

/** Gives a function that runs each step `delayMs` after it was handed in, in order, on one timer. */
function delayLine(delayMs: number): (step: () => void) => void {
  if (delayMs === 0) return (step) => step();
  const waiting: { due: number; step: () => void }[] = [];
  function release(): void {
    while (waiting[0] && waiting[0].due <= performance.now() + 0.5) waiting.shift()?.step();
    if (waiting[0]) setTimeout(release, waiting[0].due - performance.now());
  }
  return (step) => {
    if (waiting.push({ due: performance.now() + delayMs, step }) === 1) setTimeout(release, delayMs);
  };
}

/** Puts the port that `standIn` gives into a reply to PASV or EPSV. */
async function rewritePassive(chunk: Buffer, standIn: (port: number) => Promise<number>): Promise<Buffer> {
  const text = chunk.toString('latin1');
  const match = /^(229 .*\|\|\|)(\d+)|^(227 .*\((?:\d+,){4})(\d+),(\d+)/m.exec(text);
  if (!match) return chunk;
  const [whole, epsv, epsvPort, pasv, high, low] = match;
  const port = await standIn(epsv ? Number(epsvPort) : Number(high) * 256 + Number(low));
  return Buffer.from(text.replace(whole, epsv ? `${epsv}${port}` : `${pasv}${port >> 8},${port & 255}`), 'latin1');
}

/** A TCP proxy in front of a loopback port, for latency and for faults. */
export async function startProxy(target: { port: number }, { delayMs = 0, ftp }: ProxyOptions = {}): Promise<Proxy> {
  const stats = { open: 0, peak: 0, total: 0, up: 0, down: 0, faults: 0 };
  const listeners = new Set<Server>();
  const links = new Set<(action: FaultAction) => void>();
  let pending: (Required<Fault> & { passed: WeakMap<Socket, number> }) | undefined;

  async function listen(accept: (client: Socket, listener: Server) => void): Promise<number> {
    const listener: Server = createServer({ allowHalfOpen: true, noDelay: true }, (client) => accept(client, listener));
    listeners.add(listener.on('close', () => listeners.delete(listener)));
    await once(listener.listen(0, host), 'listening');
    return (listener.address() as AddressInfo).port;
  }

  function dataChannel(port: number): Promise<number> {
    return listen((client, listener) => {
      listener.close();
      link(client, port, false);
    });
  }

  /** Where in a chunk the pending fault strikes, if it does. */
  function strike(from: Socket, direction: Direction, length: number): { at: number; action: FaultAction } | undefined {
    if (pending?.direction !== direction || pending.times === 0) return undefined;
    const passed = pending.passed.get(from) ?? 0;
    pending.passed.set(from, passed + length);
    if (passed + length <= pending.afterBytes) return undefined;
    pending.times--;
    stats.faults++;
    return { at: pending.afterBytes - passed, action: pending.action };
  }

  function link(client: Socket, port: number, isFtpControl: boolean): void {
    const server = connect({ port, host, allowHalfOpen: true, noDelay: true });
    const sockets = [client, server];
    let broken = false;
    function hit(action: FaultAction): void {
      broken = true;
      if (action === 'cut') for (const socket of sockets) socket.end().resume();
      if (action === 'reset') for (const socket of sockets) reset(socket);
    }
    links.add(hit);

    function carry(from: Socket, to: Socket, direction: Direction): void {
      const line = delayLine(delayMs);
      let rewritten: Promise<void> = Promise.resolve();
      const later = (step: (chunk: Buffer) => void, chunk: Buffer = Buffer.alloc(0)): void => {
        if (!isFtpControl || direction === 'up') line(() => step(chunk));
        else rewritten = rewritten.then(() => rewritePassive(chunk, dataChannel)).then((as) => line(() => step(as)));
      };
      let held = 0;
      function deliver(chunk: Buffer): void {
        if (broken || !to.writable) return;
        const fault = strike(from, direction, chunk.length);
        const passing = fault ? chunk.subarray(0, fault.at) : chunk;
        stats[direction] += passing.length;
        broken = fault !== undefined;
        to.write(passing, () => {
          held -= chunk.length;
          if (fault) hit(fault.action);
          else if (held < maxHeldBytes) from.resume();
        });
      }
      from.on('data', (chunk) => {
        if (broken) return;
        held += chunk.length;
        if (held >= maxHeldBytes) from.pause();
        later(deliver, chunk);
      });
      // A stalled connection still notices a client that gives up.
      from.on('end', () => later(() => (!broken ? to.end() : from === client && hit('cut'))));
      from.on('error', () => later(() => reset(to)));
      from.on('close', () => sockets.every((socket) => socket.destroyed) && links.delete(hit));
    }

    // The TCP handshake costs a round trip of its own.
    for (const socket of sockets) socket.pause();
    carry(client, server, 'up');
    carry(server, client, 'down');
    void sleep(2 * delayMs).then(() => sockets.map((socket) => socket.resume()));
  }

  const port = await listen((client) => {
    if (proxy.refusing) return reset(client);
    stats.total++;
    stats.peak = Math.max(stats.peak, ++stats.open);
    let open = true;
    // At the client's goodbye, so that its next connection is not counted on top of this one.
    for (const event of ['end', 'close']) {
      client.once(event, () => {
        if (open) stats.open--;
        open = false;
      });
    }
    link(client, target.port, ftp === true);
  });

  const proxy: Proxy = {
    host,
    port,
    stats,
    refusing: false,
    inject(fault) {
      pending = fault && { times: 1, ...fault, passed: new WeakMap() };
    },
    disrupt(action) {
      for (const hit of links) hit(action);
    },
    async stop() {
      const closed = Array.from(listeners, (listener) => once(listener.close(), 'close'));
      proxy.disrupt('reset');
      await Promise.all(closed);
    },
  };
  return proxy;
}

function reset(socket: Socket): void {
  // The kernel refuses to reset a socket that is being shut down.
  if (socket.destroyed || socket.connecting || socket.writableEnded) socket.destroy();
  else socket.resetAndDestroy();
}
