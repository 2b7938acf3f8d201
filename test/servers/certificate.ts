import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { run } from '../support/run.ts';
import { debianProgram } from './install.ts';

export interface Certificate {
  certFile: string;
  keyFile: string;
  /** In PEM form. It signs itself, so a client trusts it as its CA. */
  cert: string;
  key: string;
}

/** A new self-signed certificate in `folder`, by default for loopback. */
export async function createCertificate(folder: string, names = 'IP:127.0.0.1,DNS:localhost'): Promise<Certificate> {
  const { path, env } = await debianProgram('openssl', ['openssl']);
  const [certFile, keyFile] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
  const request = ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-days', '30', '-subj', '/CN=Ferry test'];
  // No configuration file: an unpacked openssl cannot find its own.
  const extensions = [
    '-config',
    '/dev/null',
    '-addext',
    'basicConstraints=CA:TRUE',
    '-addext',
    `subjectAltName=${names}`,
  ];
  await run(path, [...request, ...extensions, '-out', certFile, '-keyout', keyFile], { env });
  return { certFile, keyFile, cert: await readFile(certFile, 'utf8'), key: await readFile(keyFile, 'utf8') };
}
