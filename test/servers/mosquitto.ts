import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Certificate, createCertificate } from './certificate.ts';
import { type Daemon, freePort, host, runAsServer, serverFolder, startDaemon } from './daemon.ts';
import { debianProgram } from './install.ts';

export interface MosquittoOptions {
  /** Further lines for mosquitto.conf. */
  config?: string[];
  tls?: boolean;
}

export interface Broker extends Daemon {
  /** With no user. */
  url: string;
  username: string;
  password: string;
  /** Set with `tls`. The broker also trusts it as a client's. */
  certificate?: Certificate;
}

/** Its user may use every topic but those under `closed/`. It saves sessions and queues when it is halted. */
export async function startMosquitto({ config = [], tls }: MosquittoOptions = {}): Promise<Broker> {
  const program = await debianProgram('mosquitto', ['mosquitto']);
  const folder = await serverFolder('mosquitto');
  const port = await freePort();
  const [username, password] = ['ferry', randomBytes(12).toString('hex')];
  const [passwords, rights, file] = [join(folder, 'passwords'), join(folder, 'rights'), join(folder, 'mosquitto.conf')];
  const certificate = tls ? await createCertificate(folder) : undefined;
  const lines = [
    ...[`password_file ${passwords}`, `acl_file ${rights}`, 'persistence true', `persistence_location ${folder}/`],
    ...['max_queued_messages 10000000', `listener ${port} ${host}`],
    ...(certificate
      ? [`cafile ${certificate.certFile}`, `certfile ${certificate.certFile}`, `keyfile ${certificate.keyFile}`]
      : []),
    ...config,
  ];
  await runAsServer(await debianProgram('mosquitto_passwd', ['mosquitto']), [
    '-c',
    '-b',
    passwords,
    username,
    password,
  ]);
  await writeFile(rights, `user ${username}\ntopic deny closed/#\ntopic readwrite #\n`);
  await writeFile(file, `${lines.join('\n')}\n`);
  const daemon = await startDaemon({ program, args: ['-c', file], folder, port, signal: 'SIGTERM' });
  return Object.assign(daemon, { url: `${tls ? 'mqtts' : 'mqtt'}://${host}:${port}`, username, password, certificate });
}
