import { isIP, type Socket } from 'node:net';
import { type ConnectionOptions, connect, createSecureContext, type TLSSocket } from 'node:tls';
import { FerryError } from '../../errors.ts';
import type { FtpSettings } from './settings.ts';

export function tlsOptions(settings: FtpSettings): ConnectionOptions | undefined {
  if (settings.type === 'ftp') return undefined;
  const { ca, serverName: name = settings.host } = settings;
  if (ca !== undefined && !ca.includes('-----BEGIN CERTIFICATE-----'))
    throw new FerryError('usage', 'destination.ca holds no PEM certificate.', {
      next: 'Give its text, such as ca: ${file:ca.pem}. To convert DER: openssl x509 -inform der -in FILE -out ca.pem',
    });
  return {
    host: name,
    servername: isIP(name) ? undefined : name,
    secureContext: createSecureContext({ ca }),
    rejectUnauthorized: true,
  };
}

/** Secures the sockets of one sign-in. Servers ask that data connections resume the control connection's session. */
export function sessionKeeper(options: ConnectionOptions): (socket: Socket) => TLSSocket {
  let session: Buffer | undefined;
  return (socket) =>
    // A TLS 1.3 ticket may be good for one use, so the newest is kept.
    connect({ ...options, socket, session }).on('session', (newest) => {
      session = newest;
    });
}
