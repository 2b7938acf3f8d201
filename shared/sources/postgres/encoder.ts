import type { Batch, Shape } from '../../batch.ts';
import type { Column } from './columns.ts';
import { Sink, viewOf } from './sink.ts';
import { date, decimal, float, integer, timestamp } from './spell-numbers.ts';
import { compactJson, copyBytes, csvJson, csvText, jsonString } from './spell-text.ts';

const BATCH_BYTES = 1 << 20;
const COMMA = 0x2c;

export interface Layout {
  shape: Shape | 'keys';
  /** The fields of each row that COPY sends. With `hashed`, a 32-bit hash follows them. */
  sent: Column[];
  hashed: boolean;
  /** Places in `sent`. A record's cell may be -1, for a column that the source lacks. */
  cells: number[];
  key: number[];
}

/**
 * Turns rows of binary COPY into batches. The binary form spares the server all formatting and escaping, and both
 * shapes get their spelling from the same code.
 */
export class Encoder {
  readonly batches: Batch[] = [];
  rows = 0;
  hash = 0n;
  readonly #layout: Layout;
  readonly #types: Column['type'][];
  /** What comes before each cell of a JSON record: `{"name":` or `,"name":`. */
  readonly #labels: DataView;
  readonly #labelEnds: number[] = [0];
  readonly #starts: Int32Array;
  readonly #sizes: Int32Array;
  readonly #records = new Sink();
  readonly #keys = new Sink();
  readonly #scratch = new Sink();
  #batchRows = 0;
  #batchHash = 0;

  constructor(layout: Layout) {
    const { sent, cells } = layout;
    this.#layout = layout;
    this.#types = sent.map(({ type }) => type);
    const labels = cells.map((cell, i) => Buffer.from(`${i ? ',' : '{'}${JSON.stringify(sent[cell]?.name)}:`));
    for (const label of labels) this.#labelEnds.push((this.#labelEnds.at(-1) as number) + label.length);
    this.#labels = viewOf(Buffer.concat(labels));
    this.#starts = new Int32Array(sent.length);
    this.#sizes = new Int32Array(sent.length);
  }

  /** `start` is that of the first field: a 32-bit size, -1 for null, then that many bytes. */
  row(input: DataView, start: number): void {
    const { shape, key, hashed } = this.#layout;
    const starts = this.#starts;
    const sizes = this.#sizes;
    let at = start;
    for (let field = 0; field < sizes.length; field++) {
      const size = input.getInt32(at);
      at += 4;
      starts[field] = at;
      sizes[field] = size;
      if (size > 0) at += size;
    }
    if (hashed) this.#batchHash += input.getInt32(at + 4);
    if (shape !== 'keys') this.#record(input, shape === 'json');
    this.#csv(this.#keys, input, key);
    this.#keys.endItem();
    this.#batchRows++;
    if (this.#records.at + this.#keys.at + this.#batchRows >= BATCH_BYTES) this.flush();
  }

  flush(): void {
    if (this.#batchRows === 0) return;
    this.batches.push({ records: this.#records.take(2 * BATCH_BYTES), keys: this.#keys.take(2 * BATCH_BYTES) });
    this.rows += this.#batchRows;
    this.hash += BigInt(this.#batchHash);
    this.#batchRows = 0;
    this.#batchHash = 0;
  }

  #record(input: DataView, json: boolean): void {
    const { cells } = this.#layout;
    const out = this.#records;
    if (json) {
      for (let i = 0; i < cells.length; i++) {
        copyBytes(out, this.#labels, this.#labelEnds[i] as number, this.#labelEnds[i + 1] as number);
        this.#value(out, input, cells[i] as number, true);
      }
      out.byte(0x7d);
    } else this.#csv(out, input, cells);
    out.byte(0x0a);
    out.endItem();
  }

  #csv(out: Sink, input: DataView, fields: number[]): void {
    for (let i = 0; i < fields.length; i++) {
      const field = fields[i] as number;
      if (i > 0) out.byte(COMMA);
      if (field >= 0) this.#value(out, input, field, false);
    }
  }

  #value(out: Sink, input: DataView, field: number, json: boolean): void {
    const start = this.#starts[field] as number;
    const size = this.#sizes[field] as number;
    const type = this.#types[field];
    if (size < 0) {
      if (json) out.ascii('null');
    } else if (type === 'text') {
      if (json) jsonString(out, input, start, start + size);
      else csvText(out, input, start, start + size);
    } else if (type === 'integer') integer(out, input, start, size);
    else if (type === 'timestamp' || type === 'local') timestamp(out, input, start, type === 'timestamp', json);
    else if (type === 'decimal') decimal(out, input, start, json);
    else if (type === 'boolean') out.ascii(input.getUint8(start) ? 'true' : 'false');
    else if (type === 'date') date(out, input, start, json);
    else if (type === 'float') float(out, input, start, start + size, json);
    else if (json) compactJson(out, input, start, start + size);
    else csvJson(out, this.#scratch, input, start, start + size);
  }
}
