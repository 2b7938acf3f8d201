import { createReadStream } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { codeOf, FerryError, messageOf } from '../errors.ts';

const MAX_BYTES = 1024 * 1024;

const CAUSES: Record<string, string> = {
  ENOENT: 'does not exist.',
  EISDIR: 'is a folder.',
  EACCES: 'cannot be read by this user.',
  ERR_ENCODING_INVALID_ENCODED_DATA: 'is not UTF-8 text. Save it as UTF-8.',
};

/** Reads a small file that a person wrote: UTF-8, or UTF-16 with its byte order mark, as YAML has it. */
export async function readText(path: string, shownAs = path): Promise<string> {
  try {
    const bytes = await buffer(createReadStream(path, { end: MAX_BYTES }));
    if (bytes.length > MAX_BYTES) throw new Error('it is larger than the limit of 1 MB.');
    const encoding = { fffe: 'utf-16le', feff: 'utf-16be' }[bytes.toString('hex', 0, 2)];
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch (cause) {
    const why = CAUSES[String(codeOf(cause))] ?? `cannot be read: ${messageOf(cause)}`;
    throw new FerryError('usage', `${shownAs} ${why}`, { cause });
  }
}
