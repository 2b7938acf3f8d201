import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Certificate, createCertificate } from './certificate.ts';
import { type Daemon, freePort, host, serverFolder, startDaemon } from './daemon.ts';
import { debianProgram } from './install.ts';

export interface VsftpdOptions {
  /** Lines for vsftpd.conf. They win over the defaults. The account is anonymous, so the `anon_` settings apply. */
  config?: string[];
  /** Demands TLS on the control and the data channel. */
  tls?: 'explicit' | 'implicit';
}

export interface FtpServer extends Daemon {
  username: string;
  password: string;
  /** Set with `tls`. */
  certificate?: Certificate;
  /** Where a session starts. There is no chroot: a remote path is the same as the local one. */
  root: string;
  /** A new, empty, writable folder under `root`. */
  folder(): Promise<string>;
}

/** Without root vsftpd serves only its anonymous account, which here has a password and every right. */
export async function startVsftpd({ config = [], tls }: VsftpdOptions = {}): Promise<FtpServer> {
  const program = await debianProgram('vsftpd', ['vsftpd']);
  const folder = await serverFolder('vsftpd');
  const root = await serverFolder('home', folder);
  const port = await freePort();
  const password = randomBytes(12).toString('hex');
  const certificate = tls && (await createCertificate(folder));
  const tlsLines = certificate && [
    ...['ssl_enable=YES', 'allow_anon_ssl=YES', 'force_anon_logins_ssl=YES', 'force_anon_data_ssl=YES'],
    ...[`rsa_cert_file=${certificate.certFile}`, `rsa_private_key_file=${certificate.keyFile}`],
    `implicit_ssl=${tls === 'implicit' ? 'YES' : 'NO'}`,
  ];
  const lines = [
    ...['listen=YES', `listen_address=${host}`, `listen_port=${port}`, 'max_per_ip=0'],
    ...['run_as_launching_user=YES', 'seccomp_sandbox=NO', 'isolate=NO', 'isolate_network=NO'],
    // Unused in this mode, but they must exist, and only an installation creates the defaults.
    ...['ftp_username=nobody', `secure_chroot_dir=${folder}`],
    ...['anonymous_enable=YES', 'secure_email_list_enable=YES', `email_password_file=${folder}/password`],
    ...[`anon_root=${root}`, 'anon_umask=022', 'anon_world_readable_only=NO', 'write_enable=YES'],
    ...['anon_upload_enable=YES', 'anon_mkdir_write_enable=YES', 'anon_other_write_enable=YES'],
    ...['xferlog_enable=YES', `vsftpd_log_file=${folder}/server.log`, 'delay_failed_login=0'],
    ...(tlsLines ?? []),
    ...config,
  ];
  await writeFile(join(folder, 'password'), `${password}\n`);
  await writeFile(join(folder, 'vsftpd.conf'), `${lines.join('\n')}\n`);
  await writeFile(join(folder, 'server.log'), '');
  const daemon = await startDaemon({ program, args: [join(folder, 'vsftpd.conf')], folder, port });
  return Object.assign(daemon, {
    username: 'anonymous',
    password,
    certificate,
    root,
    folder: () => serverFolder('incoming', root),
  });
}
