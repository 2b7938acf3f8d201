import type { Row } from './api.ts';
import { isLeaf, keyFor, type Node } from './tree.ts';
import { readLiteral, spellValue } from './values.ts';

// A short cut for the usual hook, which changes or adds a few fields of records that are flat and alike. It builds no
// tree, and gives the same text as the tree would. Whatever it does not recognise it declines.

const [QUOTE, COMMA, BACKSLASH, OPEN, CLOSE] = [34, 44, 92, 123, 125];
const ESCAPE_OR_WIDE = /[\\\x80-\xff]/g;

function nextEscapeOrWide(text: string, from: number): number {
  ESCAPE_OR_WIDE.lastIndex = from;
  return ESCAPE_OR_WIDE.test(text) ? ESCAPE_OR_WIDE.lastIndex : text.length + 1;
}

function isEscaped(text: string, quote: number): boolean {
  let before = quote - 1;
  while (text.charCodeAt(before) === BACKSLASH) before--;
  return (quote - before) % 2 === 0;
}

/** Reads records that have the same fields as a model, one at a time. */
export class FlatRecord {
  readonly #names: string[];
  /** What stands before each value: `{"name":` or `,"name":`. */
  readonly #labels: string[];
  readonly #blank: Row;
  readonly #values: unknown[];
  readonly #starts: Int32Array;
  readonly #ends: Int32Array;
  #text = '';

  private constructor({ children }: Node) {
    this.#blank = Object.fromEntries(children.map(({ key }) => [key.name, null]));
    this.#names = Object.keys(this.#blank);
    this.#labels = children.map(({ key }, index) => (index === 0 ? '{' : ',') + key.label);
    this.#values = children.map(() => null);
    this.#starts = new Int32Array(children.length);
    this.#ends = new Int32Array(children.length);
  }

  /** Gives nothing for a record with something nested, or with names that an object would drop or reorder. */
  static like(model: Node): FlatRecord | undefined {
    const { children } = model;
    if (children.length === 0 || !children.every(isLeaf)) return undefined;
    const flat = new FlatRecord(model);
    return children.every(({ key }, index) => key.name === flat.#names[index] && key.name !== '__proto__')
      ? flat
      : undefined;
  }

  /** `end` is just past the record's line end. */
  read(bytes: Buffer, start: number, end: number): Row | undefined {
    const text = bytes.toString('latin1', start, end - 1);
    const row = { ...this.#blank };
    const labels = this.#labels;
    let special = nextEscapeOrWide(text, 0);
    let at = 0;
    try {
      for (let field = 0; field < labels.length; field++) {
        const label = labels[field] as string;
        for (let i = 0; i < label.length; i++) if (bytes[start + at + i] !== label.charCodeAt(i)) return undefined;
        const from = at + label.length;
        let value: unknown;
        if (bytes[start + from] === QUOTE) {
          at = text.indexOf('"', from + 1);
          if (special > at) value = text.slice(from + 1, at);
          else {
            while (at > 0 && isEscaped(text, at)) at = text.indexOf('"', at + 1);
            if (at < 0) return undefined;
            const quoted = bytes.toString('utf8', start + from, start + at + 1);
            value = quoted.includes('\\') ? JSON.parse(quoted) : quoted.slice(1, -1);
            special = nextEscapeOrWide(text, at);
          }
          if (++at === 0) return undefined;
        } else {
          for (at = from; at < text.length; at++) {
            const byte = bytes[start + at] as number;
            if (byte === COMMA || byte === CLOSE) break;
            if (byte <= 32 || (byte | 32) === OPEN) return undefined;
          }
          if (at === from) return undefined;
          value = readLiteral(text.slice(from, at));
        }
        this.#starts[field] = from;
        this.#ends[field] = at;
        this.#values[field] = value;
        row[this.#names[field] as string] = value;
      }
    } catch {
      return undefined;
    }
    this.#text = text;
    return at === text.length - 1 && bytes[start + at] === CLOSE ? row : undefined;
  }

  /** Raw JSON for what the hook made of the last record read, if that kept its fields in their places. */
  spell(made: unknown): string | undefined {
    if (typeof made !== 'object' || made === null || Object.getPrototypeOf(made) !== Object.prototype) return undefined;
    const names = this.#names;
    const text = this.#text;
    let [spelled, added] = ['', ''];
    let copied = 0;
    let field = 0;
    try {
      for (const name in made) {
        const value = (made as Row)[name];
        if (field === names.length) added += `,${keyFor(name).label}${spellValue(value, undefined, 1)}`;
        else if (name !== names[field]) return undefined;
        else {
          if (!Object.is(value, this.#values[field])) {
            spelled += text.slice(copied, this.#starts[field]) + spellValue(value, undefined, 1);
            copied = this.#ends[field] as number;
          }
          field++;
        }
      }
    } catch {
      return undefined;
    }
    return field < names.length ? undefined : `${spelled}${text.slice(copied, -1)}${added}}`;
  }
}
