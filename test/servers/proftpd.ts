import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { run } from '../support/run.ts';
import { createCertificate } from './certificate.ts';
import { freePort, host, serverFolder, serverUser, startDaemon } from './daemon.ts';
import { debianProgram } from './install.ts';
import { generateKey } from './sftp.ts';
import type { FtpServer } from './vsftpd.ts';

export interface ProftpdOptions {
  /** `ftps` is explicit TLS, which it demands on both channels, with session reuse. */
  protocol: 'ftp' | 'ftps' | 'sftp';
  /** Lines for proftpd.conf. */
  config?: string[];
}

export interface ProftpdServer extends FtpServer {
  /** The SHA256 fingerprint, with `sftp`. */
  hostKey?: string;
}

/** ProFTPD with one account that signs in by password. Its renames overwrite, also over SFTP. */
export async function startProftpd({ protocol, config = [] }: ProftpdOptions): Promise<ProftpdServer> {
  const modules = await debianProgram('proftpd/mod_sftp.so', ['proftpd-core', 'proftpd-mod-crypto']);
  const program = { ...modules, path: join(modules.root, 'usr/sbin/proftpd') };
  const folder = await serverFolder('proftpd');
  const root = await serverFolder('home', folder);
  const port = await freePort();
  const [username, password] = ['partner', randomBytes(12).toString('hex')];
  const { uid, gid } = serverUser;
  const [user, group] = await Promise.all([run('id', ['-un'], serverUser), run('id', ['-gn'], serverUser)]);
  const hash = await run('perl', ['-e', 'print crypt($ARGV[0], q($6$ferry))', password]);
  const certificate = protocol === 'ftps' ? await createCertificate(folder) : undefined;
  const hostKey = protocol === 'sftp' ? await generateKey(join(folder, 'host-key'), 'ecdsa') : undefined;
  const tlsLines = certificate && [
    ...['LoadModule mod_tls.c', 'TLSEngine on', 'TLSRequired on'],
    ...[`TLSRSACertificateFile ${certificate.certFile}`, `TLSRSACertificateKeyFile ${certificate.keyFile}`],
  ];
  const sftpLines = hostKey && ['LoadModule mod_sftp.c', 'SFTPEngine on', `SFTPHostKey ${hostKey.file}`];
  const lines = [
    ...[`ModulePath ${join(modules.root, 'usr/lib/proftpd')}`, 'ServerType standalone'],
    ...[`DefaultAddress ${host}`, 'SocketBindTight on', `Port ${port}`, 'UseIPv6 off', 'UseReverseDNS off'],
    ...[`PidFile ${folder}/pid`, `ScoreboardFile ${folder}/scoreboard`, 'WtmpLog off', 'TransferLog none'],
    ...['DelayEngine off', 'DelayTable none', 'ControlsEngine off'],
    ...['AuthOrder mod_auth_file.c', `AuthUserFile ${folder}/passwd`, 'RequireValidShell off', 'UseFtpUsers off'],
    ...[`User ${user.trim()}`, `Group ${group.trim()}`, 'AllowOverwrite on'],
    ...(tlsLines ?? sftpLines ?? []),
    ...config,
  ];
  await writeFile(join(folder, 'passwd'), `${[username, hash, uid, gid, '', root, '/bin/sh'].join(':')}\n`, {
    mode: 0o600,
  });
  await writeFile(join(folder, 'proftpd.conf'), `${lines.join('\n')}\n`);
  const args = ['--nodaemon', '--config', join(folder, 'proftpd.conf')];
  return Object.assign(await startDaemon({ program, args, folder, port }), {
    username,
    password,
    certificate,
    hostKey: hostKey?.sha256,
    root,
    folder: () => serverFolder('incoming', root),
  });
}
