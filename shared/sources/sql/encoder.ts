import type { Batch, Shape } from '../../batch.ts';
import { Sink, viewOf } from './sink.ts';
import { copyBytes } from './spell-text.ts';
import type { SqlColumn } from './subject.ts';

const BATCH_BYTES = 1 << 20;
const COMMA = 0x2c;

export interface Layout<Column> {
  shape: Shape | 'keys';
  /** The fields of each row that the server sends. With `hashed`, a 32-bit hash follows them. */
  sent: Column[];
  hashed: boolean;
  /** Places in `sent`. A record's cell may be -1, for a column that the source lacks. */
  cells: number[];
  key: number[];
}

/** Turns rows, as a server sends them, into batches. Both shapes get their spelling from the same code. */
export abstract class Encoder<Column extends SqlColumn> {
  readonly batches: Batch[] = [];
  rows = 0;
  hash = 0n;
  readonly layout: Layout<Column>;
  /** What comes before each cell of a JSON record: `{"name":` or `,"name":`. */
  readonly #labels: DataView;
  readonly #labelEnds: number[] = [0];
  /** Where each field of the current row lies. The size of a null is -1. */
  protected readonly starts: Int32Array;
  protected readonly sizes: Int32Array;
  readonly #records = new Sink();
  readonly #keys = new Sink();
  protected readonly scratch = new Sink();
  #batchRows = 0;
  #batchHash = 0;

  constructor(layout: Layout<Column>) {
    const { sent, cells } = layout;
    this.layout = layout;
    const labels = cells.map((cell, i) => Buffer.from(`${i ? ',' : '{'}${JSON.stringify(sent[cell]?.name)}:`));
    for (const label of labels) this.#labelEnds.push((this.#labelEnds.at(-1) as number) + label.length);
    this.#labels = viewOf(Buffer.concat(labels));
    this.starts = new Int32Array(sent.length);
    this.sizes = new Int32Array(sent.length);
  }

  protected abstract value(out: Sink, input: DataView, field: number, json: boolean): void;

  protected endRow(input: DataView, hash: number): void {
    const { shape, key } = this.layout;
    this.#batchHash += hash;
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
    const { cells } = this.layout;
    const out = this.#records;
    if (json) {
      for (let i = 0; i < cells.length; i++) {
        copyBytes(out, this.#labels, this.#labelEnds[i] as number, this.#labelEnds[i + 1] as number);
        this.value(out, input, cells[i] as number, true);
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
      if (field >= 0) this.value(out, input, field, false);
    }
  }
}
