import { FerryError } from '../errors.ts';

export interface Versioned {
  body: Buffer;
  version: string;
}

export interface BlobWriter {
  /** The store keeps `chunk` until it is written. Wait for one write before the next. */
  write(chunk: Buffer): Promise<void>;
  /** Once this returns, the blob survives a power cut. */
  close(): Promise<void>;
  /** Frees what an unfinished blob holds. Never throws. */
  abort(): Promise<void>;
}

/**
 * Staging: small records, changed only by conditional writes, and blobs, each written once under a key of its own.
 * Keys use `/`; those of records end in `.json`, and no others do. Every read sees every write that has returned.
 * A write that throws may or may not have happened.
 */
export interface Store {
  /** For messages: a path or an `s3://` URL. */
  location: string;
  get(key: string): Promise<Versioned | undefined>;
  /**
   * Writes a record if it still has `version` or, with no version, if it does not exist. Returns the new version, or
   * nothing if the condition failed. A hidden retry may report a write that did happen as failed.
   */
  put(key: string, body: Buffer, version: string | undefined): Promise<string | undefined>;
  createBlob(key: string): BlobWriter;
  /** Throws `MissingBlob` if there is none, and never ends short without an error. */
  readBlob(key: string): AsyncIterable<Buffer>;
  /** Replaces `to`. Throws `MissingBlob` if `from` is not there. */
  copyBlob(from: string, to: string): Promise<void>;
  /** The keys of all records and blobs under a prefix that ends in `/`, in no set order. */
  list(prefix: string): Promise<string[]>;
  /** Missing keys are no error. */
  remove(keys: string[]): Promise<void>;
}

/** The store has no room for a write. */
export class StoreFull extends FerryError {}

export class MissingBlob extends Error {
  constructor(key: string) {
    super(`${key} is not in staging.`);
  }
}
