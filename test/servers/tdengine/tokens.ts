/** An error that the server reports, with its code from TDengine's list. */
export class SqlError extends Error {
  readonly code: number;

  constructor(code: number, message: string) {
    super(message);
    this.code = code;
  }
}

export function fail(code: number, message: string): never {
  throw new SqlError(code, message);
}

export interface Token {
  kind: 'word' | 'quoted' | 'string' | 'number' | 'sign' | 'end';
  /** A word in lower case, or a name or string without its quotes and escapes. */
  text: string;
  /** Of a string as it was written. */
  bytes?: number;
}

const TOKEN =
  /\s*(?:([a-zA-Z_]\w*)|`([^`]*)`|('(?:[^'\\]+|\\[\s\S]|'')*'|"(?:[^"\\]+|\\[\s\S]|"")*")|([-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)|([<>!]=|[(),.*&<>=;])|$)/y;
const ESCAPES: Record<string, string> = { n: '\n', r: '\r', t: '\t', '%': '\\%', _: '\\_', x: '\\x' };
/** Of the reserved words, those that a name is likely to run into. */
const RESERVED = new Set(
  `add alter and as asc between bigint binary blob bool by column comment create database databases delete desc describe
   distinct double drop duration end exists file first float from group if in index insert int interval into is json keep
   key last like limit max min modify nchar not now null offset on or order precision primary select set show stable
   start state stream table tables tag tags tbname timestamp topic union user using value values varchar view where`.split(
    /\s+/,
  ),
);

function unquote(literal: string): string {
  const quote = literal[0] as string;
  return literal
    .slice(1, -1)
    .replace(/\\([\s\S])|''|""/g, (all, escaped) =>
      escaped ? (ESCAPES[escaped] ?? escaped) : all[0] === quote ? quote : all,
    );
}

/** A statement, read one token ahead. */
export class Tokens {
  readonly #sql: string;
  #at = 0;
  #start = 0;
  next: Token = { kind: 'end', text: '' };

  constructor(sql: string) {
    this.#sql = sql;
    this.take();
  }

  syntaxError(): never {
    return fail(0x2600, `syntax error near "${this.#sql.slice(this.#start, this.#start + 40).trim()}"`);
  }

  take(): Token {
    const taken = this.next;
    [this.#start, TOKEN.lastIndex] = [this.#at, this.#at];
    const [, word, quoted, string, number, sign] = TOKEN.exec(this.#sql) ?? this.syntaxError();
    this.#at = TOKEN.lastIndex;
    if (word) this.next = { kind: 'word', text: word.toLowerCase() };
    else if (quoted !== undefined) this.next = { kind: 'quoted', text: quoted };
    else if (string) this.next = { kind: 'string', text: unquote(string), bytes: Buffer.byteLength(string) };
    else if (number) this.next = { kind: 'number', text: number };
    else this.next = { kind: sign ? 'sign' : 'end', text: sign ?? '' };
    return taken;
  }

  sees(word: string): boolean {
    return this.next.text === word && (this.next.kind === 'word' || this.next.kind === 'sign');
  }

  /** Takes these words, if the first is next. */
  accept(first: string, ...rest: string[]): boolean {
    if (!this.sees(first)) return false;
    this.expect(first, ...rest);
    return true;
  }

  expect(...words: string[]): void {
    for (const word of words) this.sees(word) ? this.take() : this.syntaxError();
  }

  name(maxBytes = 64): string {
    const { kind, text } = this.next;
    if (kind !== 'quoted' && (kind !== 'word' || RESERVED.has(text))) this.syntaxError();
    if (!text || Buffer.byteLength(text) > maxBytes) fail(0x2617, `Invalid identifier name: ${text}`);
    return this.take().text;
  }

  integer(): number {
    return /^\d+$/.test(this.next.text) ? Number(this.take().text) : this.syntaxError();
  }

  separated<T>(item: () => T): T[] {
    const items = [item()];
    while (this.accept(',')) items.push(item());
    return items;
  }

  list<T>(item: () => T): T[] {
    this.expect('(');
    const items = this.separated(item);
    this.expect(')');
    return items;
  }

  get isOver(): boolean {
    return this.next.kind === 'end' || this.sees(';');
  }

  finish(): void {
    this.accept(';');
    if (this.next.kind !== 'end') this.syntaxError();
  }
}
