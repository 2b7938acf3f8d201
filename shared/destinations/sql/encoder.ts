import { FerryError } from '../../errors.ts';
import { ByteBuilder } from '../../formats/byte-builder.ts';
import { NULL } from '../../formats/json-bytes.ts';
import { Picker, UnlistedField } from '../../formats/picker.ts';
import { BadRecord } from '../../records/records.ts';
import type { Field } from '../../sources/source.ts';
import type { RowStream } from '../rows.ts';
import { type Copier, copierFor } from './cells.ts';
import { type Column, NULL_CELL } from './database.ts';
import { compareCells, type Part, type Rejection } from './part.ts';
import { findColumn, lacksColumn, type Target } from './target.ts';
import { Misfit, type Spelling, spell, toCell } from './values.ts';

/** Small enough for any server's packet limit, and for the next part to be encoded while this one is written. */
const PART_BYTES = 1 << 20;
const [TAB, NEWLINE] = [0x09, 0x0a];

interface Slot {
  slot: number;
  path: string;
  column: Column;
  spelling: Spelling;
  copy: Copier;
}

/** Turns records into lines for the columns that they fill. Other columns keep their value or get their default. */
export class Encoder {
  /** The highest cell of the cursor so far. */
  highest: string | undefined;
  readonly #target: Target;
  readonly #picker = new Picker(true);
  readonly #known: Slot[] = [];
  /** Fields that have no column. */
  readonly #homeless = new Map<number, string>();
  #filled: Slot[] = [];
  #unfilled: Slot[] = [];
  #out = new ByteBuilder(1 << 16);
  #records: Buffer[] = [];
  #misfits: Rejection[] = [];

  constructor(target: Target, stream: RowStream, common: Omit<Spelling, 'field'>) {
    this.#target = target;
    const { columns } = target.table;
    const isTyped = stream.sourceType === 'postgres' || stream.sourceType === 'mysql';
    const add = (path: string, column: Column, field?: Field): void => {
      const slot = this.#picker.slotOf(path);
      const earlier = this.#known.find((known) => known.column === column);
      if (earlier && earlier.slot !== slot) {
        const message = `The fields "${earlier.path}" and "${path}" both match the column "${column.name}" of ${target.label}.`;
        throw new FerryError('refused', message, {
          next: 'Add a column for each, or rename or drop one in transform.',
        });
      }
      const spelling = { ...common, field: isTyped ? field : undefined };
      if (!earlier) this.#known.push({ slot, path, column, spelling, copy: copierFor(column, spelling) });
    };
    for (const field of stream.fields) {
      const paths = field.path.map((_, depth) => field.path.slice(0, depth + 1).join('.'));
      // A column named after an object takes all of it.
      const path = paths.find((one) => findColumn(columns, one));
      const whole = field.path.join('.');
      if (path === undefined) this.#homeless.set(this.#picker.slotOf(whole), whole);
      else add(path, findColumn(columns, path) as Column, path === whole ? field : undefined);
    }
    // A document with no such field has lost it, while a hook that takes a column out of a row means to leave it alone.
    const always = [...target.key, ...(isTyped ? [] : this.#known.map(({ column }) => column))];
    for (const column of columns) if (!this.#known.some((known) => known.column === column)) add(column.name, column);
    this.#fill(({ column }) => always.includes(column));
  }

  /** The fields that the source lists and the table has no column for. */
  get homeless(): string[] {
    return [...this.#homeless.values()];
  }

  async *parts(chunks: AsyncIterable<Buffer> | Buffer[]): AsyncIterable<Part> {
    let rest: Buffer[] = [];
    for await (const chunk of chunks) {
      const parts: Part[] = [];
      let start = 0;
      for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
        const piece = chunk.subarray(start, end);
        this.#add(rest.length > 0 ? Buffer.concat([...rest, piece]) : piece, parts);
        if (rest.length > 0) rest = [];
        start = end + 1;
      }
      if (start < chunk.length) rest.push(chunk.subarray(start));
      yield* parts;
    }
    const parts: Part[] = [];
    if (rest.length > 0) this.#add(Buffer.concat(rest), parts);
    this.#cut(parts);
    yield* parts;
  }

  /** A record's key, for a message. */
  nameOf(record: Buffer): string {
    const picker = this.#picker;
    picker.read(record, 0, record.length);
    const named = this.#known.filter(({ column }) => this.#target.identity.includes(column));
    const name = named.map(({ column, slot }) => `${column.name}=${picker.json(slot) ?? 'null'}`).join(', ');
    return name || `${record.toString('utf8', 0, 60)}${record.length > 60 ? '…' : ''}`;
  }

  #fill(isFilled: (slot: Slot) => boolean): void {
    const writable = this.#known.filter(({ column }) => !column.generated);
    this.#filled = writable.filter((slot) => this.#filled.includes(slot) || isFilled(slot));
    this.#unfilled = writable.filter((slot) => !this.#filled.includes(slot));
  }

  #cut(parts: Part[]): void {
    const [records, misfits] = [this.#records, this.#misfits];
    if (records.length + misfits.length === 0) return;
    parts.push({ columns: this.#filled.map(({ column }) => column), lines: this.#out.finish(), records, misfits });
    this.#out = new ByteBuilder(Math.min(this.#out.length, PART_BYTES) + (1 << 16));
    [this.#records, this.#misfits] = [[], []];
  }

  #read(record: Buffer): void {
    try {
      this.#picker.read(record, 0, record.length);
    } catch (error) {
      if (error instanceof UnlistedField) throw lacksColumn(this.#target, error.path);
      if (!(error instanceof BadRecord)) throw error;
      throw new FerryError('refused', `A record cannot go into ${this.#target.label}: ${error.message}.`, {
        next: 'A table takes JSON objects: leave files.format at jsonl.',
      });
    }
    if (this.#homeless.size === 0) return;
    for (const [slot, path] of this.#homeless)
      if (this.#picker.starts[slot] !== -1) throw lacksColumn(this.#target, path);
  }

  #add(record: Buffer, parts: Part[]): void {
    this.#read(record);
    const { starts } = this.#picker;
    const isPresent = ({ slot }: Slot): boolean => starts[slot] !== -1;
    if (this.#unfilled.some(isPresent)) {
      this.#cut(parts);
      this.#fill(isPresent);
    }
    const out = this.#out;
    const lineStart = out.length;
    let cursor: string | undefined;
    let current: Slot | undefined;
    try {
      for (current of this.#filled) {
        const cellStart = out.length;
        if (this.#writeCell(current, out) && current.column === this.#target.cursor)
          cursor = out.bytes.toString('latin1', cellStart, out.length);
        out.reserve(1)[out.length++] = TAB;
      }
      if (!current) throw lacksColumn(this.#target, '*');
      out.bytes[out.length - 1] = NEWLINE;
      this.#records.push(record);
      if (cursor && (!this.highest || compareCells(cursor, this.highest) > 0)) this.highest = cursor;
    } catch (error) {
      if (!(error instanceof Misfit)) throw error;
      out.length = lineStart;
      const { name, native } = (current as Slot).column;
      this.#misfits.push({ record, reason: `the column "${name}" (${native}) ${error.message}` });
    }
    if (out.length >= PART_BYTES || this.#misfits.length >= 1000) this.#cut(parts);
  }

  /** Gives whether there was a value. */
  #writeCell({ slot, column, copy, spelling }: Slot, out: ByteBuilder): boolean {
    const picker = this.#picker;
    const start = picker.starts[slot] as number;
    const bytes = picker.sources[slot] as Buffer;
    if (start < 0 || bytes[start] === NULL) {
      const isJsonNull = start >= 0 && !column.nullable && (column.kind === 'json' || spelling.field?.type === 'json');
      // MySQL would put the next number or the time in its place.
      if (!isJsonNull && (!column.nullable || this.#target.key.includes(column))) throw new Misfit('needs a value');
      out.text(isJsonNull ? 'null' : NULL_CELL);
      return false;
    }
    const end = picker.ends[slot] as number;
    const copied = copy(bytes, start, end, out.reserve(2 * (end - start)), out.length);
    if (copied >= 0) out.length = copied;
    else out.text(toCell(spell(bytes.toString('utf8', start, end), column, spelling)));
    return true;
  }
}
