import type { RowFile } from '../rows.ts';

/** A larger file is read twice rather than held. */
export const HELD_BYTES = 8 * 2 ** 20;

/** A file's bytes, once all of them have proved sound. */
export async function* checked(file: RowFile): AsyncGenerator<Buffer> {
  const held: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of file.bytes()) {
    bytes += chunk.length;
    if (bytes <= HELD_BYTES) held.push(chunk);
  }
  yield* bytes <= HELD_BYTES ? held : file.bytes();
}

/** A block's lines as raw text, with one character for each byte: nothing is decoded on its way to the server. */
export function linesOf(block: Buffer): string[] {
  return block.toString('latin1', 0, block.length - 1).split('\n');
}

export function decode(raw: string): string {
  return Buffer.from(raw, 'latin1').toString();
}
