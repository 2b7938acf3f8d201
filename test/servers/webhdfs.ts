// A double, not Hadoop: a name node and a data node, or an HttpFS server, over a local folder. It follows Hadoop's
// WebHDFS reference and, where that is silent, the source of the rename, the data node's handler and HttpFS.
import { once } from 'node:events';
import * as fs from 'node:fs';
import http, { type IncomingMessage, type ServerResponse } from 'node:http';
import https from 'node:https';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import type { Certificate } from './certificate.ts';

export interface WebHdfsOptions {
  httpfs?: boolean;
  certificate?: Certificate;
  /** The data node speaks plain HTTP, whatever the name node does. */
  plainDataNode?: boolean;
  /** Turns security on: only this delegation token is let in. */
  token?: string;
  /** Another double's, to make a pair. */
  root?: string;
}

export interface WebHdfsDouble {
  /** With an HTTP scheme. */
  origin: string;
  /** The local folder that stands for `/`. */
  root: string;
  state: 'active' | 'standby' | 'safe mode';
  /** No file may be larger. */
  quota: number;
  /** Runs before each operation, and may throw a `Remote`. */
  before?: (operation: string) => void;
  dataNode: { requests: number; stop(): void };
  stop(): void;
}

export class Remote extends Error {
  constructor(exception: string, message: string) {
    super(message);
    this.name = exception;
  }
}

const METHODS: Record<string, string> = {
  ...{ GETFILESTATUS: 'GET', LISTSTATUS: 'GET', OPEN: 'GET' },
  ...{ CREATE: 'PUT', MKDIRS: 'PUT', RENAME: 'PUT', DELETE: 'DELETE' },
};
const STATUSES: Record<string, number> = { IllegalArgumentException: 400, FileNotFoundException: 404 };

const statOf = (local: string): fs.Stats | undefined => (fs.existsSync(local) ? fs.statSync(local) : undefined);

function describe(local: string, pathSuffix = ''): object {
  const stat = fs.statSync(local);
  return { pathSuffix, type: stat.isFile() ? 'FILE' : 'DIRECTORY', length: stat.isFile() ? stat.size : 0 };
}

function makeFolders(local: string): true {
  try {
    fs.mkdirSync(local, { recursive: true });
    return true;
  } catch {
    throw new Remote('ParentNotDirectoryException', 'Parent path is not a directory');
  }
}

function rename(from: string, named: string): boolean {
  const to = statOf(named)?.isDirectory() ? join(named, basename(from)) : named;
  if (!statOf(from) || statOf(to) || !statOf(dirname(to))?.isDirectory()) return false;
  fs.renameSync(from, to);
  return true;
}

function remove(local: string): boolean {
  const stat = statOf(local);
  if (stat?.isDirectory() && fs.readdirSync(local).length > 0) {
    throw new Remote('PathIsNotEmptyDirectoryException', 'Directory is not empty');
  }
  if (stat) fs.rmSync(local, { recursive: true });
  return stat !== undefined;
}

export async function startWebHdfs(options: WebHdfsOptions = {}): Promise<WebHdfsDouble> {
  const { httpfs, certificate, token, root = fs.mkdtempSync(join(tmpdir(), 'ferry-hdfs-')) } = options;

  function localOf(path: string): string {
    const isValid = path.startsWith('/') && !/:|\/\/|\/\.\.?(\/|$)/.test(path);
    if (!isValid) throw new Remote('IllegalArgumentException', `Pathname ${path} is not a valid DFS filename.`);
    return join(root, path);
  }

  function admit(query: URLSearchParams, method: string): void {
    const given = query.get('delegation');
    if (double.state === 'standby') {
      if (!given) throw new Remote('StandbyException', 'Operation category READ is not supported in state standby');
      throw new Remote('SecurityException', 'Failed to obtain user group information: InvalidToken: StandbyException');
    }
    if (token && given !== token) throw new Remote('InvalidToken', `token (${given}) can't be found in cache`);
    if (method === 'GET') return;
    if (double.state === 'safe mode')
      throw new Remote('SafeModeException', 'Name node is in safe mode.\nIt was turned on');
    if (!token && !query.get('user.name')) throw new Remote('AccessControlException', 'Permission denied: user=dr.who');
  }

  async function create(request: IncomingMessage, local: string, overwrite: boolean): Promise<void> {
    const there = statOf(local);
    if (there && (!overwrite || there.isDirectory())) throw new Remote('FileAlreadyExistsException', 'already exists');
    makeFolders(dirname(local));
    // The file shows at once, and what has arrived stays if the client goes away.
    fs.writeFileSync(local, '');
    let bytes = 0;
    for await (const chunk of request.iterator({ destroyOnReturn: false })) {
      bytes += chunk.length;
      if (bytes > double.quota) throw new Remote('DSQuotaExceededException', 'The DiskSpace quota is exceeded');
      fs.appendFileSync(local, chunk);
    }
  }

  async function answer(request: IncomingMessage, response: ServerResponse, isDataNode: boolean): Promise<unknown> {
    const { method = '', headers, url = '' } = request;
    const [, rawPath, rawQuery] = /^\/webhdfs\/v1(\/[\w/%.~!*'()-]*)\?([!-~]*)$/.exec(url) ?? [];
    if (rawPath === undefined) return response.writeHead(404).end('<html>Not Found</html>');
    if (method !== 'GET' && !('x-xsrf-header' in headers))
      return response.writeHead(400).end('Missing Required Header');
    const query = new URLSearchParams(rawQuery);
    const operation = query.get('op') ?? '';
    if (METHODS[operation] !== method) throw new Remote('IllegalArgumentException', 'Invalid value for "op"');
    if (isDataNode && !query.has('namenoderpcaddress')) throw new Remote('IllegalArgumentException', 'No name node');
    admit(query, method);
    double.before?.(operation);
    const path = decodeURIComponent(rawPath);
    const local = localOf(path);
    if (method === 'GET' && !statOf(local)) throw new Remote('FileNotFoundException', `File does not exist: ${path}`);
    const json = (value: object): unknown => response.end(JSON.stringify(value));
    const redirect = (): unknown => {
      if (headers['transfer-encoding'] || Number(headers['content-length'])) return response.writeHead(400).end();
      const location = httpfs ? `${double.origin}${url}&data=true` : `${data.origin}${url}&namenoderpcaddress=nn:8020`;
      return response.writeHead(307, { location }).end();
    };
    switch (operation) {
      case 'GETFILESTATUS':
        return json({ FileStatus: describe(local) });
      case 'LISTSTATUS': {
        const names = statOf(local)?.isFile() ? [''] : fs.readdirSync(local);
        return json({ FileStatuses: { FileStatus: names.map((name) => describe(join(local, name), name)) } });
      }
      case 'MKDIRS':
        return json({ boolean: makeFolders(local) });
      case 'RENAME':
        return json({ boolean: rename(local, localOf(query.get('destination') ?? '')) });
      case 'DELETE':
        return json({ boolean: remove(local) });
      case 'OPEN':
        return isDataNode || httpfs ? pipeline(fs.createReadStream(local), response) : redirect();
      default:
        if (httpfs ? query.get('data') !== 'true' : !isDataNode) return redirect();
        if (httpfs && headers['content-type'] !== 'application/octet-stream') return response.writeHead(400).end();
        // A data node sends this unasked.
        if (isDataNode) response.writeContinue();
        await create(request, local, query.get('overwrite') === 'true');
        return response.writeHead(201, { location: `hdfs://nn:8020${rawPath}` }).end();
    }
  }

  async function listen(isDataNode: boolean, tls: Certificate | undefined): Promise<{ origin: string; stop(): void }> {
    const server = tls ? https.createServer({ cert: tls.cert, key: tls.key }) : http.createServer();
    server.on('request', (request: IncomingMessage, response: ServerResponse) => {
      if (isDataNode) double.dataNode.requests++;
      if (isDataNode) response.setHeader('connection', 'close');
      answer(request, response, isDataNode).catch((error) => {
        if (!(error instanceof Remote)) return response.destroy();
        const { name: exception, message } = error;
        request.resume();
        response.writeHead(STATUSES[exception] ?? (httpfs ? 500 : 403));
        return response.end(JSON.stringify({ RemoteException: { exception, message } }));
      });
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const origin = `${tls ? 'https' : 'http'}://127.0.0.1:${(server.address() as AddressInfo).port}`;
    return { origin, stop: () => server.close().closeAllConnections() };
  }

  const name = await listen(false, certificate);
  const data = await listen(true, options.plainDataNode ? undefined : certificate);
  const double: WebHdfsDouble = {
    origin: name.origin,
    root,
    state: 'active',
    quota: Infinity,
    dataNode: { requests: 0, stop: data.stop },
    stop() {
      name.stop();
      data.stop();
      if (!options.root) fs.rmSync(root, { recursive: true, force: true });
    },
  };
  return double;
}
