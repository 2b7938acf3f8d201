import { type Sink, viewOf } from './sink.ts';

// Text is copied four bytes at a time for as long as no byte needs attention.

const QUOTE = 0x22;
const COMMA = 0x2c;
const BACKSLASH = 0x5c;
const HIGH_BITS = 0x80808080 | 0;

/** Some high bit is set if a byte of `word` is below `limit`. */
const below = (word: number, limit: number): number => (word - Math.imul(limit, 0x01010101)) & ~word;
const equal = (word: number, byte: number): number => below(word ^ Math.imul(byte, 0x01010101), 1);

const ESCAPES = Array.from({ length: 0x60 }, (_, byte) => JSON.stringify(String.fromCharCode(byte)).slice(1, -1));

export function copyBytes(out: Sink, input: DataView, start: number, end: number): void {
  out.reserve(end - start);
  const { view } = out;
  let { at } = out;
  let i = start;
  for (; i + 4 <= end; i += 4, at += 4) view.setInt32(at, input.getInt32(i, true), true);
  for (; i < end; i++) view.setUint8(at++, input.getUint8(i));
  out.at = at;
}

export function jsonString(out: Sink, input: DataView, start: number, end: number): void {
  out.reserve(end - start + 2);
  let { view, at } = out;
  view.setUint8(at++, QUOTE);
  for (let i = start; i < end; ) {
    for (; i + 4 <= end; i += 4, at += 4) {
      const word = input.getInt32(i, true);
      if ((below(word, 0x20) | equal(word, QUOTE) | equal(word, BACKSLASH)) & HIGH_BITS) break;
      view.setInt32(at, word, true);
    }
    for (const stop = Math.min(i + 4, end); i < stop; i++) {
      const byte = input.getUint8(i);
      if (byte >= 0x20 && byte !== QUOTE && byte !== BACKSLASH) view.setUint8(at++, byte);
      else {
        out.at = at;
        out.reserve(end - i + 6);
        out.ascii(ESCAPES[byte] as string);
        view = out.view;
        at = out.at;
      }
    }
  }
  view.setUint8(at++, QUOTE);
  out.at = at;
}

export function csvText(out: Sink, input: DataView, start: number, end: number): void {
  // Bare, these would read as a null and as COPY's end marker.
  const ambiguous = start === end || (end - start === 2 && input.getUint16(start) === 0x5c2e);
  if (ambiguous || !csvBare(out, input, start, end)) csvQuoted(out, input, start, end);
}

/** Writes nothing, and says so, if the text needs quotes. */
function csvBare(out: Sink, input: DataView, start: number, end: number): boolean {
  out.reserve(end - start);
  const { view } = out;
  let { at } = out;
  for (let i = start; i < end; ) {
    for (; i + 4 <= end; i += 4, at += 4) {
      const word = input.getInt32(i, true);
      if ((below(word, 0x0e) | equal(word, QUOTE) | equal(word, COMMA)) & HIGH_BITS) break;
      view.setInt32(at, word, true);
    }
    for (const stop = Math.min(i + 4, end); i < stop; i++) {
      const byte = input.getUint8(i);
      if (byte === QUOTE || byte === COMMA || byte === 0x0a || byte === 0x0d) return false;
      view.setUint8(at++, byte);
    }
  }
  out.at = at;
  return true;
}

function csvQuoted(out: Sink, input: DataView, start: number, end: number): void {
  out.reserve(2 * (end - start) + 2);
  const { view } = out;
  let { at } = out;
  view.setUint8(at++, QUOTE);
  for (let i = start; i < end; ) {
    for (; i + 4 <= end; i += 4, at += 4) {
      const word = input.getInt32(i, true);
      if (equal(word, QUOTE) & HIGH_BITS) break;
      view.setInt32(at, word, true);
    }
    for (const stop = Math.min(i + 4, end); i < stop; i++) {
      const byte = input.getUint8(i);
      view.setUint8(at++, byte);
      if (byte === QUOTE) view.setUint8(at++, QUOTE);
    }
  }
  view.setUint8(at++, QUOTE);
  out.at = at;
}

/** Valid JSON text without the white space between its tokens. */
export function compactJson(out: Sink, input: DataView, start: number, end: number): void {
  out.reserve(end - start);
  const { bytes } = out;
  let { at } = out;
  let inString = false;
  for (let i = start; i < end; i++) {
    const byte = input.getUint8(i);
    if (inString || byte > 0x20) bytes[at++] = byte;
    if (byte === QUOTE) inString = !inString;
    else if (byte === BACKSLASH) bytes[at++] = input.getUint8(++i);
  }
  out.at = at;
}

/** A JSON value as a CSV cell: a string by its text, null as nothing, and anything else as compact JSON. */
export function csvJson(out: Sink, scratch: Sink, input: DataView, start: number, end: number): void {
  scratch.at = 0;
  compactJson(scratch, input, start, end);
  if (scratch.bytes[0] === QUOTE) {
    const text = Buffer.from(JSON.parse(scratch.bytes.toString('utf8', 0, scratch.at)));
    csvText(out, viewOf(text), 0, text.length);
  } else if (scratch.bytes[0] !== 'n'.charCodeAt(0)) csvText(out, scratch.view, 0, scratch.at);
}
