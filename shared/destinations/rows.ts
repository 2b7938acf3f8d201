import type { Finding } from '../finding.ts';
import type { WindowInfo } from '../formats/output.ts';
import type { Field } from '../sources/source.ts';

/**
 * The lines to stage for what the transform and hooks made of one record, given its origin and its JSON as read.
 * All are raw text, with one character for each UTF-8 byte. May throw a `BadRecord`.
 */
export type Stager = (origin: string, read: string, records: string[]) => string[];

/**
 * Reads records again and gives the lines that they are staged as now. It leaves out those that are gone, that the job
 * no longer selects, or that `isWanted` turns down on seeing them as read.
 */
export type Redo = (origins: string[], isWanted: (origin: string, record: Buffer) => boolean) => Promise<Buffer[]>;

/** What a job file alone says of the records that its destination will get. */
export interface Supply {
  sourceType: string;
  /** How many tables the source reads. A pattern may always find several. */
  tables: 'none' | 'one' | 'several';
  /** The source has no key among its fields. */
  keyless: boolean;
  /** They are lines of text, which nothing takes apart. */
  isText: boolean;
}

/** A key of the destination, and what is wrong with it if the condition holds. */
export type PairRule = [key: string, broken: boolean, message: string];

export function needsName(key: string, holdsTable: boolean, { sourceType, tables }: Supply): PairRule {
  const message = `needs a name in place of {table}, since this ${sourceType} source reads no table.`;
  return [key, holdsTable && tables === 'none', message];
}

/** What the pipeline must do for a row destination, known from its settings alone. */
export interface RowNeeds {
  /** Files are applied one at a time: windows by number, and each window's files by number. */
  inOrder: boolean;
  /** A window also takes the records past its end, which the next one takes again: so a row that keeps changing arrives. */
  readsAhead: boolean;
  /** It keeps the last record that it gets for something, so that one must be the newest. */
  keepsLast?: boolean;
  /** Tables whose names differ only in letter case would end up in one target. */
  foldsCase?: boolean;
  /** Its sessions have `settle`. */
  settles?: boolean;
  /** It takes the lines of `schema-lines.ts`, from a source that has series. */
  takesSchema?: boolean;
  /** The records in a file, unless the job's `files` says otherwise. */
  batchSize: number;
  /** It changes the records in the source itself, so a window is finished before the same records are read again. */
  inPlace?: boolean;
  /** For a source that gives origins: its files then hold these lines in place of plain records. */
  stager?(): Promise<Stager>;
  /** What would fail at the first file whatever the servers hold, so that the job is refused on load. */
  rules(supply: Supply): PairRule[];
}

/** A staged file of JSON Lines, after the transform and hooks. */
export interface RowFile {
  /** Names the job, its table and its ledger. A job that starts over on a new ledger is a new stream. */
  stream: string;
  window: WindowInfo;
  /** With the window's number, its place in the stream. It is the same on every try. */
  seq: number;
  records: number;
  /** The kind of source, which `Field.native` refers to. */
  sourceType: string;
  /** The source's table, where it reads one. */
  table?: string | undefined;
  fields: Field[];
  /** Records may have other fields than these, as after a hook. */
  open?: boolean | undefined;
  /** The source's key and cursor, under the names that the records have. */
  key: string[] | undefined;
  cursor: string | undefined;
  /** Chunks that may end inside a line. It throws, rather than end, if the bytes are not the committed ones. */
  bytes(): AsyncIterable<Buffer>;
  /** For a destination that finds records changed since they were read. Given to `apply` alone. */
  redo?: Redo;
}

/** All of a `RowFile` that a window's files share. */
export type RowStream = Omit<RowFile, 'seq' | 'records' | 'bytes' | 'redo'>;

export interface ApplyOptions {
  signal: AbortSignal;
  /**
   * For records that the target cannot hold: it throws, or sets them aside, as `onBadRecord` says. Wait for it before
   * the rest of the file is made final.
   */
  reject(records: { record: Buffer; name: string; reason: string }[]): Promise<void>;
}

/** One connection to a table, index or topic. Errors are classed as for a `FileSession`. */
export interface RowSession {
  /**
   * Returns once the target has all of the file for good. A file may come again, also from a worker that slept while
   * later ones were applied: that must neither double a record nor put an older version over a newer one.
   * Throws `Blocked` when rows of another table must arrive first.
   */
  apply(file: RowFile, options: ApplyOptions): Promise<void>;
  /**
   * For a target that holds records back, from itself or from its readers. It is called after each window's files,
   * and throws `Blocked` while some are left and `isLast` says that no later window is open.
   */
  settle?(stream: RowStream, options: ApplyOptions & { isLast: boolean }): Promise<void>;
  /** What the target lacks or holds differently, of records just read from the source; `hidden` if it cannot be read. */
  compare(file: RowFile): Promise<string[] | 'hidden'>;
  /** Tries, without changing anything, what `apply` will need. The file has no records. */
  check(file: RowFile): Promise<Finding[]>;
  /** Never throws or hangs. */
  close(): Promise<void>;
}

export interface RowDestination {
  /** As for a `FileDestination`. */
  account: string;
  filesInFlight: number;
  connect(): Promise<RowSession>;
}

/** What a row destination needs from its job, besides its own settings. */
export interface RowOptions {
  timezone: string;
  /** For a destination that changes it in place. */
  source?: { type: string; index?: string | string[] };
}
