import type { Batch, Shape } from '../batch.ts';
import type { Range } from '../cursor.ts';
import type { JsonObject } from '../json.ts';
import type { Field, ReadOptions } from '../sources/source.ts';

/** What templates, transforms and hooks know of a window. It is the same for every slice and every retry. */
export interface WindowInfo extends Range {
  job: string;
  /** In a job with `source.tables`. */
  table?: string | undefined;
  number: number;
  /** `late` holds records that appeared behind the position; `resend` holds copies of files sent before. */
  kind: 'next' | 'manual' | 'late' | 'resend';
  /** The run's time, as an ISO instant. No two windows of a job share it. */
  time: string;
  /** What the `beforeWindow` hook returned. */
  values: JsonObject;
}

/** Rows of the `csv` shape carry no names, so a source may say which columns they have. */
export interface CsvBatch extends Batch {
  columns?: string[] | undefined;
}

export interface FileWriter {
  /** The writer keeps `chunk`, so the caller must not change it. Wait for one write before the next. */
  write(chunk: Buffer): Promise<void>;
  close(records: number): Promise<void>;
}

/** `quarantine` files hold bad records with their reasons, as JSON Lines, and are never delivered. */
export type OpenFile = (kind: 'data' | 'quarantine', encryption?: 'pgp') => FileWriter;

/** `read + added = written + dropped + quarantined`; `added` counts the extra records that a hook made. */
export interface Counts {
  read: number;
  added: number;
  written: number;
  dropped: number;
  quarantined: number;
}

/** Turns a source's batches into finished files: transform, hooks, format, split, encoding, compression, encryption. */
export interface Output {
  /** Whether `write` needs the source's fields, which are then fixed when the window is planned. */
  needsFields: boolean;
  /** What to ask the source for. */
  request: Pick<ReadOptions, 'columns' | 'metadata' | 'origins'> & { shape: Shape };
  /** Writes no file for no records. After an error, files may be left open: the caller discards them. */
  write(batches: AsyncIterable<Batch>, window: WindowInfo, fields: Field[], open: OpenFile): Promise<Counts>;
  /** One file with no records, with whatever header and trailer the format has. */
  writeEmpty(window: WindowInfo, fields: Field[], open: OpenFile): Promise<void>;
}
