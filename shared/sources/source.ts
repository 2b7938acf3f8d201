import type { Batch, Shape } from '../batch.ts';
import type { CursorKind, Range } from '../cursor.ts';
import type { Finding } from '../finding.ts';
import type { Json, JsonObject } from '../json.ts';

/** What a source needs from its job, besides its own settings. */
export interface SourceOptions {
  timezone: string;
  cursor?: { field: string; endOffset?: number | undefined; lookback: number } | undefined;
  files?: (Rolling & { format?: string }) | undefined;
}

/** When a delivered file is full, or its first record has waited long enough. */
export interface Rolling {
  maxRecords?: number | undefined;
  maxBytes?: number | undefined;
  maxAge?: number | undefined;
}

export interface Field {
  /** The path to a leaf: `['customer', 'name']`. */
  path: string[];
  /** `json` is anything else, or not known: arrays, objects, mixed types. */
  type: 'text' | 'integer' | 'decimal' | 'float' | 'boolean' | 'timestamp' | 'local' | 'date' | 'json';
  precision?: number | undefined;
  scale?: number | undefined;
  /** The source's own spelling of the type, such as `varchar(20)`. */
  native?: string | undefined;
  nullable?: boolean | undefined;
  /** Its place in the source's key, and whether it is the cursor. The pipeline sets these; a rename keeps them. */
  key?: number | undefined;
  cursor?: boolean | undefined;
  /** In a source whose records belong to series: it is the series' name, or one of its tags. */
  series?: 'name' | 'tag' | undefined;
}

export interface Description {
  /** Absent when the job has no cursor. */
  cursorKind?: CursorKind | undefined;
  /** The cursor's field, from a source that lets a job name it by an alias. */
  cursor?: string | undefined;
  /** What the position refers to, such as database, table and query. No secret, and nothing a failover changes. */
  identity: Record<string, string>;
  /** Whether `Batch.keys` tell records apart. Where they do not, a tracked read gives the cursor value as the key. */
  keyed: boolean;
  /** The fields that make up the key, where it is made of fields. */
  key?: string[] | undefined;
  /** Whether it can give `Batch.origins`, and has `reread`. */
  origins?: boolean | undefined;
  shapes: Shape[];
  /** Its records must be delivered in order, whatever `files.order` says. */
  ordered?: boolean | undefined;
  /** From a source whose state is its `memo`: why a person cannot name a range or a position, as a sentence. */
  noRanges?: string | undefined;
}

/** A set of records. It is stored in the ledger and may be read by another process, days later. */
export interface Scope extends Range {
  /** The source's own way to narrow a range that the cursor cannot split, such as a span of primary keys. */
  part?: Json | undefined;
  /** Overrides of the query's named parameters. */
  parameters?: JsonObject | undefined;
  /** The indices that a hook chose for the window. */
  indices?: string[] | undefined;
}

export interface Piece extends Range {
  part?: Json | undefined;
  /** An estimate, for progress and deadlines only. */
  records: number;
}

export interface CutSize {
  records: number;
  most?: number | undefined;
  limit?: number | undefined;
  ordered?: boolean;
}

export interface Horizon {
  /** The furthest a window may reach now. Absent when no value is safe yet, or a number cursor has no record. */
  to?: string | undefined;
  /** Kept in the ledger and handed to the next call. */
  memo?: Json | undefined;
  /** What keeps `to` behind where `endOffset` alone would put it. `since` is an ISO time. */
  heldBy?: { what: string; since: string } | undefined;
  /**
   * From a source whose state is its `memo`: the window's pieces, in place of a `cut`. The memo is saved in the same
   * write as the window. `more` says that the window stops short of what is there.
   */
  pieces?: Piece[] | undefined;
  more?: boolean | undefined;
  /** Data that is gone for good before it could be exported, each as a sentence. */
  losses?: string[] | undefined;
}

/**
 * Whole numbers, as text, that sum up a set of records: `count`, and sums that change when one record leaves while
 * another arrives. The tallies of two disjoint sets add up, entry by entry, to that of their union. A missing entry is 0.
 */
export type Tally = Record<string, string>;

export interface ReadOptions {
  /** `keys` asks for `Batch.keys` alone: `Batch.records` is then empty. */
  shape: Shape | 'keys';
  /** Late records will be looked for: keys then include the cursor's value, and `onTally` is called where it can be. */
  tracked: boolean;
  /** Only these top-level fields, in this order. Given with the `csv` shape alone. */
  columns?: string[] | undefined;
  /** Records come in cursor order. */
  ordered?: boolean | undefined;
  /** Each JSON record gains its `_id` and `_index`. Asked of search sources alone. */
  metadata?: boolean | undefined;
  /** Asks for `Batch.origins`. */
  origins?: boolean | undefined;
  /** Gets, before the read ends, what `tally` gives for the very records read. It never covers a record not read. */
  onTally?: ((tally: Tally) => void) | undefined;
  /** Hears, as a sentence, of records in the scope that are gone for good. The read then goes on without them. */
  onLoss?: ((message: string) => void) | undefined;
  signal: AbortSignal;
}

/**
 * Opening a source connects to nothing. Methods may be called in any order and side by side, and throw a `FerryError`
 * that names the server and the cause. Records whose cursor is missing lie in no range of a job that has a cursor.
 */
export interface Source {
  describe(): Promise<Description>;
  /** The fields that records of the scope can have, in a stable order. */
  fields(scope: Scope): Promise<Field[]>;
  /** By the source's clock where it has one. It may wait a second or two for open transactions to end.
   * `mayWait` says that another call comes soon, so that a source which rolls files may wait for one to fill.
   */
  horizon(memo: Json | undefined, mayWait?: boolean): Promise<Horizon>;
  /** Whether `horizon` could find anything, so cheaply that it can be asked at every tick in place of a run. */
  hasNews?(memo: Json | undefined): Promise<boolean>;
  count(scope: Scope): Promise<number>;
  /** How many records have no cursor value. */
  countMissing(scope: Scope): Promise<number>;
  /**
   * Cuts a scope into pieces of about `records` each, exactly that where it is cheap, in cursor order. They cover it
   * with no gap or overlap, whatever is written later; pieces with a `part` share their range with their siblings.
   * A scope of at most `records` gives one piece, and an empty one none. With `limit` the pieces may stop at a cursor
   * value short of the scope's end, once there are about that many. With `ordered`, only a single value may have parts.
   * Where splitting makes reading much dearer, a piece may hold up to `most`.
   */
  cut(scope: Scope, size: CutSize): Promise<Piece[]>;
  /** Every record of the scope once, or an error: never a short read. Leaving early frees what the server holds. */
  read(scope: Scope, options: ReadOptions): AsyncIterable<Batch>;
  /** The latest versions of these records, and perhaps of others, without those that are gone or no longer selected. */
  reread?(origins: string[], scope: Scope, options: ReadOptions): AsyncIterable<Batch>;
  /** One record for every series, even an empty one, with only the fields that are marked `series`. */
  series?(signal: AbortSignal): AsyncIterable<Batch>;
  /** One tally a scope, cheaply: there may be hundreds, in cursor order, none with a `part`. */
  tally(scopes: Scope[]): Promise<Tally[]>;
  /** What else `ferry check` should say of this source, such as a cursor with no index. */
  check(): Promise<Finding[]>;
  close(): Promise<void>;
}

export interface TableInfo {
  /** As `source.table` takes it: with its schema only outside the default one. */
  name: string;
  key?: string[] | undefined;
  /** The column most likely to grow as rows are written or changed, for `ferry init` to propose. */
  cursor?: string | undefined;
}

/** A database's tables, which share one set of connections. */
export interface Catalog {
  /** Those that the role can read, each after the tables that it refers to where that can be. */
  tables(): Promise<TableInfo[]>;
  /** Closing the source leaves the connections open. */
  open(table: string, key: string[] | undefined, options: SourceOptions): Source;
  close(): Promise<void>;
}
