import { randomBytes } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { run } from '../support/run.ts';
import { type Daemon, freePort, host, serverFolder, serverUser, startDaemon } from './daemon.ts';
import { debianProgram } from './install.ts';

export type KeyType = 'ed25519' | 'ecdsa' | 'rsa';

export interface SftpOptions {
  /** Lines for sshd_config. They win over the defaults. */
  config?: string[];
  /** Flags for internal-sftp, such as `-P stat,lstat` to forbid requests. */
  sftpFlags?: string;
  hostKeyTypes?: KeyType[];
}

export interface KeyPair {
  file: string;
  privateKey: string;
  publicKey: string;
  sha256: string;
  /** Colon-separated, without the `MD5:` prefix. */
  md5: string;
}

export interface SftpServer extends Daemon {
  username: string;
  password: string;
  privateKey: string;
  privateKeyFile: string;
  /** Append a public key here to let it sign in. */
  authorizedKeysFile: string;
  /** The SHA256 fingerprint of the first host key. */
  hostKey: string;
  hostKeys: KeyPair[];
  /** Where a session starts. There is no chroot: a remote path is the same as the local one. */
  root: string;
  /** A new, empty, writable folder under `root`. */
  folder(): Promise<string>;
}

export async function generateKey(file: string, type: KeyType = 'ed25519', passphrase = ''): Promise<KeyPair> {
  const { path, env } = await debianProgram('ssh-keygen', ['openssh-client']);
  const keygen = (...args: string[]): Promise<string> => run(path, [...args, '-f', file], { env });
  await keygen('-q', '-t', type, '-N', passphrase, '-C', '', ...(type === 'rsa' ? ['-b', '2048'] : []));
  const fingerprint = async (hash: string): Promise<string> => (await keygen('-l', '-E', hash)).split(' ')[1] as string;
  return {
    file,
    privateKey: await readFile(file, 'utf8'),
    publicKey: await readFile(`${file}.pub`, 'utf8'),
    sha256: await fingerprint('sha256'),
    md5: (await fingerprint('md5')).replace('MD5:', ''),
  };
}

/** An account that only this server sees, so that signing in by password needs neither root nor a system user. */
async function privateAccount(folder: string, entry: string): Promise<Record<string, string>> {
  const wrapper = await debianProgram('libnss_wrapper.so', ['libnss-wrapper']);
  const env = {
    LD_PRELOAD: wrapper.path,
    NSS_WRAPPER_PASSWD: `${folder}/passwd`,
    NSS_WRAPPER_GROUP: `${folder}/group`,
  };
  await writeFile(env.NSS_WRAPPER_PASSWD, `${entry}\n`);
  await writeFile(env.NSS_WRAPPER_GROUP, `partners:x:${serverUser.gid}:\n`);
  return env;
}

/** OpenSSH, serving SFTP alone, to one account that signs in by key or by password. */
export async function startSftp(options: SftpOptions = {}): Promise<SftpServer> {
  const { config = [], sftpFlags = '', hostKeyTypes = ['ed25519'] } = options;
  const program = await debianProgram('sshd', ['openssh-server']);
  const folder = await serverFolder('sftp');
  const root = await serverFolder('home', folder);
  const port = await freePort();
  const username = 'partner';
  const password = randomBytes(12).toString('hex');
  const hash = await run('perl', ['-e', 'print crypt($ARGV[0], q($6$ferry))', password]);
  const userKey = await generateKey(join(folder, 'user-key'));
  const hostKeys = await Promise.all(hostKeyTypes.map((type) => generateKey(join(folder, `host-${type}`), type)));
  const lines = [
    `ListenAddress ${host}:${port}`,
    ...hostKeys.map((key) => `HostKey ${key.file}`),
    // For most keywords sshd takes the first value that it reads.
    ...config,
    `AuthorizedKeysFile ${userKey.file}.pub`,
    'PidFile none',
    'StrictModes no',
    'DisableForwarding yes',
    'KbdInteractiveAuthentication no',
    ...(config.some((line) => line.startsWith('MaxStartups')) ? [] : ['MaxStartups 200']),
    'Subsystem sftp internal-sftp',
    `ForceCommand internal-sftp ${sftpFlags}`,
  ];
  await writeFile(join(folder, 'sshd_config'), `${lines.join('\n')}\n`);
  const daemon = await startDaemon({
    program,
    args: ['-D', '-e', '-f', join(folder, 'sshd_config')],
    env: await privateAccount(folder, [username, hash, serverUser.uid, serverUser.gid, '', root, '/bin/sh'].join(':')),
    folder,
    port,
  });
  return Object.assign(daemon, {
    username,
    password,
    privateKey: userKey.privateKey,
    privateKeyFile: userKey.file,
    authorizedKeysFile: `${userKey.file}.pub`,
    hostKey: (hostKeys[0] as KeyPair).sha256,
    hostKeys,
    root,
    folder: () => serverFolder('incoming', root),
  });
}
