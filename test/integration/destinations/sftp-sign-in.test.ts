import { createPrivateKey, generateKeyPairSync } from 'node:crypto';
import { appendFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { debianProgram } from '../../servers/install.ts';
import { generateKey, type SftpServer, startSftp } from '../../servers/sftp.ts';
import { connect } from '../../suites/file-destination.ts';
import { run } from '../../support/run.ts';
import { tempFolder } from '../../support/temp.ts';
import { forThisTest, placeOn } from './places.ts';
import { startQuirkySftp } from './quirky-sftp.ts';

const WRONG_PIN = `SHA256:${'A'.repeat(43)}`;
const SIGN_IN_LOGGED = /Accepted|Failed|authenticating user/;

async function signIn(server, more = {}) {
  const session = await connect((await placeOn(server, more)).settings);
  return session.size('none');
}

let server: SftpServer;
beforeAll(async () => {
  server = await startSftp({ hostKeyTypes: ['ed25519', 'ecdsa', 'rsa'] });
});
afterAll(() => server?.stop());

describe('the host key', () => {
  test('any of the keys may be pinned, in either form, alone or in a list', async () => {
    const [ed25519, ecdsa, rsa] = server.hostKeys;
    for (const hostKey of [rsa.sha256, `${ecdsa.sha256}=`, rsa.md5.toUpperCase(), [WRONG_PIN, `MD5:${ed25519.md5}`]])
      expect(await signIn(server, { hostKey })).toBe('absent');
  });

  test('a missing or wrong pin shows the fingerprints and sends no credentials', async () => {
    const own = await forThisTest(startSftp({ hostKeyTypes: ['ed25519', 'rsa'], config: ['LogLevel VERBOSE'] }));
    const missing = await signIn(own, { hostKey: undefined }).catch((error) => error);
    expect(missing).toMatchObject({ kind: 'usage', next: expect.stringContaining(`hostKey: ${own.hostKey}`) });
    const wrong = await signIn(own, { hostKey: WRONG_PIN }).catch((error) => error);
    expect(wrong.kind).toBe('unavailable');
    for (const { sha256, md5 } of own.hostKeys)
      for (const print of [sha256, md5]) expect(wrong.message).toContain(print);
    expect(own.log()).not.toMatch(SIGN_IN_LOGGED);
    await signIn(own);
    expect(own.log()).toMatch(SIGN_IN_LOGGED);
  });
});

test.each([
  'KexAlgorithms diffie-hellman-group14-sha1',
  'KexAlgorithms diffie-hellman-group1-sha1',
  'HostKeyAlgorithms ssh-rsa',
  'Ciphers aes128-cbc',
])('a server with only "%s" needs the opt-in that the error names', async (line) => {
  const old = await forThisTest(startSftp({ config: [line], hostKeyTypes: ['rsa'] }));
  await expect(signIn(old)).rejects.toMatchObject({
    kind: 'unavailable',
    next: expect.stringContaining('legacyAlgorithms: true'),
  });
  expect(await signIn(old, { legacyAlgorithms: true })).toBe('absent');
});

describe('methods', () => {
  test('a wrong password is sent once', async () => {
    const own = await forThisTest(startSftp());
    const error = await signIn(own, { password: 'not-this-one' }).catch((one) => one);
    expect(error).toMatchObject({
      kind: 'unavailable',
      message: expect.stringMatching(/127.0.0.1.*refused the sign-in/),
    });
    expect(own.log().match(/Failed password/g)).toHaveLength(1);
  });

  test.each(['publickey,password', 'password,publickey'])('a server that wants %s', async (methods) => {
    const own = await forThisTest(startSftp({ config: [`AuthenticationMethods ${methods}`] }));
    const rsa = await generateKey(join(tempFolder(), 'key'), 'rsa');
    appendFileSync(own.authorizedKeysFile, rsa.publicKey);
    for (const { privateKey } of [own, rsa]) expect(await signIn(own, { privateKey })).toBe('absent');
    await expect(signIn(own)).rejects.toThrow(/publickey/);
  });

  test('keyboard-interactive gets the password, and a second question does not', async () => {
    const plain = await forThisTest(startQuirkySftp({ prompts: ['Password: '] }));
    await connect(plain.settings);
    await expect(connect({ ...plain.settings, password: 'wrong' })).rejects.toMatchObject({ kind: 'unavailable' });
    expect(plain.seen.answers).toEqual(['secret', 'wrong']);
    const twoStep = await forThisTest(startQuirkySftp({ prompts: ['Password: ', 'One-time code: '] }));
    await expect(connect(twoStep.settings)).rejects.toThrow(/One-time code/);
    expect(twoStep.seen.answers).toEqual(['secret']);
  });
});

describe('key formats', () => {
  const passphrase = 'open sesame';
  const withKey = (privateKey, phrase?: string) =>
    signIn(server, { password: undefined, privateKey, passphrase: phrase });

  async function tool(name, debianPackage, ...args) {
    const { path, env } = await debianProgram(name, [debianPackage]);
    return run(path, args, { env });
  }

  async function authorized(type, phrase = '') {
    const key = await generateKey(join(tempFolder(), 'key'), type, phrase);
    appendFileSync(server.authorizedKeysFile, key.publicKey);
    return key;
  }

  test('OpenSSH, with a passphrase, also as Windows saves it', async () => {
    const { privateKey } = await authorized('ed25519', passphrase);
    expect(await withKey(`\uFEFF${privateKey.replaceAll('\n', '\r\n')}\r\n`, passphrase)).toBe('absent');
    await expect(withKey(privateKey)).rejects.toMatchObject({
      kind: 'usage',
      message: expect.stringMatching(/passphrase/),
    });
  });

  test.each([
    ['rsa', 'pkcs1'],
    ['rsa', 'pkcs8'],
    ['ecdsa', 'sec1'],
    ['ecdsa', 'pkcs8'],
  ])('%s as %s, with and without a passphrase', async (type, form) => {
    const { file } = await authorized(type);
    await tool('ssh-keygen', 'openssh-client', '-p', '-N', '', '-m', 'PEM', '-f', file);
    const key = createPrivateKey(readFileSync(file));
    const locked = key.export({ format: 'pem', type: form, cipher: 'aes-256-cbc', passphrase });
    expect(await withKey(key.export({ format: 'pem', type: form }))).toBe('absent');
    expect(await withKey(locked, passphrase)).toBe('absent');
    await expect(withKey(locked, 'wrong')).rejects.toMatchObject({ kind: 'usage' });
  });

  test('Ed25519 as pkcs8, with and without a passphrase', async () => {
    const { privateKey, publicKey } = generateKeyPairSync('ed25519');
    const point = Buffer.from(publicKey.export({ format: 'jwk' }).x, 'base64url');
    const blob = Buffer.concat([Buffer.from('\0\0\0\x0bssh-ed25519\0\0\0\x20'), point]);
    appendFileSync(server.authorizedKeysFile, `ssh-ed25519 ${blob.toString('base64')}\n`);
    const locked = privateKey.export({ format: 'pem', type: 'pkcs8', cipher: 'aes-256-cbc', passphrase });
    expect(await withKey(privateKey.export({ format: 'pem', type: 'pkcs8' }))).toBe('absent');
    expect(await withKey(locked, passphrase)).toBe('absent');
  });

  test('PuTTY: version 2 signs in, and version 3 does after the command that the error names', async () => {
    const { file } = await authorized('rsa');
    const puttygen = (...args) => tool('puttygen', 'putty-tools', ...args);
    writeFileSync(`${file}.phrase`, passphrase);
    await puttygen(file, '--ppk-param', 'version=2', '--new-passphrase', `${file}.phrase`, '-P', '-o', `${file}2.ppk`);
    expect(await withKey(readFileSync(`${file}2.ppk`, 'utf8'), passphrase)).toBe('absent');
    await puttygen(file, '-o', `${file}.ppk`);
    const { next } = await withKey(readFileSync(`${file}.ppk`, 'utf8')).catch((error) => error);
    await puttygen(...next.split('puttygen ')[1].replaceAll('KEY', file).split(' '));
    expect(await withKey(readFileSync(file, 'utf8'))).toBe('absent');
  });

  test('what is no usable key is named as such', async () => {
    const ed448 = generateKeyPairSync('ed448').privateKey.export({ format: 'pem', type: 'pkcs8' });
    for (const [text, advice] of [
      [ed448, 'ssh-keygen -p'],
      ['./partner.key', '${file:'],
      [server.hostKeys[0].publicKey, '${file:'],
    ])
      await expect(withKey(text)).rejects.toMatchObject({ kind: 'usage', next: expect.stringContaining(advice) });
  });
});
