import http, { type IncomingMessage, type OutgoingHttpHeaders } from 'node:http';
import https from 'node:https';
import { pipeline } from 'node:stream/promises';
import { codeOf, type ErrorKind, FerryError, messageOf } from './errors.ts';

export interface HttpOptions {
  /** A private certificate authority, in PEM form. */
  ca?: string | undefined;
  /** How long the server may keep a request waiting, to connect or for its next bytes. */
  stallTimeout: number;
  /** To each server. Further requests wait their turn. */
  connections?: number | undefined;
}

export interface HttpRequest {
  method: string;
  headers?: OutgoingHttpHeaders | undefined;
  body?: Buffer | AsyncIterable<Buffer> | undefined;
  signal?: AbortSignal | undefined;
}

export interface HttpReply {
  status: number;
  headers: IncomingMessage['headers'];
  /** Must be read, or left early, to free the connection. It throws, rather than end, if it is cut short. */
  body: AsyncIterable<Buffer>;
}

/** A server may close a connection that has been idle for longer just as it is used again. */
const IDLE_MS = 4000;

/** Requests over kept connections. It follows no redirect and repeats nothing. Errors name the host and port. */
export class HttpClient {
  readonly #stallTimeout: number;
  readonly #plain: http.Agent;
  readonly #secure: https.Agent;

  constructor({ ca, stallTimeout, connections }: HttpOptions) {
    const pool = { keepAlive: true, maxSockets: connections ?? Infinity, timeout: IDLE_MS };
    this.#stallTimeout = stallTimeout;
    this.#plain = new http.Agent(pool);
    this.#secure = new https.Agent({ ...pool, ca });
  }

  request(url: URL, { method, headers, body, signal }: HttpRequest): Promise<HttpReply> {
    const [protocol, agent] = url.protocol === 'https:' ? [https, this.#secure] : [http, this.#plain];
    return new Promise((resolve, reject) => {
      const request = protocol.request(url, { method, headers, agent, signal, timeout: this.#stallTimeout });
      const onTimeout = (): unknown => request.destroy(this.#stall(request.socket?.connecting));
      request.on('timeout', onTimeout);
      request.on('error', (error) => reject(signal?.aborted ? signal.reason : connectionFailure(url, error)));
      request.on('response', (response) => {
        request.off('timeout', onTimeout);
        resolve({
          status: response.statusCode ?? 0,
          headers: response.headers,
          body: this.#read(url, response, signal),
        });
      });
      if (body === undefined || Buffer.isBuffer(body)) request.end(body);
      // The body's own failure is the caller's, and must not pass for the server's.
      else pipeline(passOn(body, reject), request).catch(() => {});
    });
  }

  close(): void {
    this.#plain.destroy();
    this.#secure.destroy();
  }

  #stall(connecting = false): Error {
    const error = new Error(`no answer for ${this.#stallTimeout / 1000}s (stallTimeout)`);
    return Object.assign(error, { syscall: connecting ? 'connect' : 'read' });
  }

  /** The stall limit runs only while bytes are waited for, so a slow reader does not trip it. */
  async *#read(url: URL, response: IncomingMessage, signal: AbortSignal | undefined): AsyncIterable<Buffer> {
    const watch = (): NodeJS.Timeout => setTimeout(() => response.destroy(this.#stall()), this.#stallTimeout);
    let timer = watch();
    try {
      for await (const chunk of response) {
        clearTimeout(timer);
        yield chunk;
        timer = watch();
      }
    } catch (error) {
      throw signal?.aborted ? signal.reason : connectionFailure(url, error);
    } finally {
      clearTimeout(timer);
    }
  }
}

async function* passOn(body: AsyncIterable<Buffer>, onError: (error: unknown) => void): AsyncIterable<Buffer> {
  try {
    yield* body;
  } catch (error) {
    onError(error);
    throw error;
  }
}

/** The start of a body, such as an error page. The rest is dropped. */
export async function readText(body: AsyncIterable<Buffer>, maxBytes = 65_536): Promise<string> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of body) {
    chunks.push(chunk);
    bytes += chunk.length;
    if (bytes >= maxBytes) break;
  }
  return Buffer.concat(chunks).toString();
}

function connectionFailure({ host }: URL, cause: unknown): FerryError {
  const reason = messageOf(cause).trim();
  const failure = (kind: ErrorKind, what: string, next: string): FerryError =>
    new FerryError(kind, `${what} ${host}: ${reason}`, { next, cause });
  const { syscall } = cause as NodeJS.ErrnoException;
  const code = String(codeOf(cause));
  if (/certificate|altnames/i.test(reason)) {
    return failure('refused', 'Cannot trust', 'Set ca to the authority that signed it, and use a host that it names.');
  }
  if (/EPROTO|SSL/.test(code)) return failure('refused', 'Cannot speak TLS with', 'Check whether url needs http://.');
  if (code.startsWith('HPE_')) return failure('refused', 'Cannot speak HTTP with', "Use the server's HTTP port.");
  if (syscall === 'connect' || syscall === 'getaddrinfo' || cause instanceof AggregateError) {
    return failure('unavailable', 'Cannot reach', 'Check url, and that the server is running.');
  }
  return failure(
    'transient',
    'Lost the connection to',
    'If it goes on, check the network and whether url needs https://.',
  );
}
