import { Readable } from 'node:stream';
import type { Batch, Packed } from '../batch.ts';
import type { Range } from '../cursor.ts';
import { openOutput } from '../formats/index.ts';
import type { Counts, OpenFile, WindowInfo } from '../formats/output.ts';
import type { Job } from '../job/schema.ts';
import type { Context } from '../pipeline/context.ts';
import { chooseIndices, cutWindow } from '../pipeline/plan/cut.ts';
import { checkIdentity } from '../pipeline/plan/identity.ts';
import { parseRange } from '../pipeline/plan/manual.ts';
import { findNextWindow, type NextWindow } from '../pipeline/plan/next.ts';
import { describeWindow } from '../pipeline/plan/open.ts';
import { dataPath } from '../pipeline/upload/files.ts';
import type { Scope } from '../sources/source.ts';

const NAMES_SHOWN = 3;

export interface Preview {
  window: WindowInfo;
  records: number;
  /** Records past the window's end. */
  later: number;
  heldBy: NextWindow['horizon']['heldBy'] | undefined;
  /** `count` goes by `maxRecords` alone. `names` are the first few; with no file, the name that one would have. */
  files: { count: number; names: string[] };
  sample: Sample & { fromWindow: boolean };
}

interface Sample {
  /** What a file of just these records holds, before compression and encryption. Binary formats show as JSON Lines. */
  text: string;
  quarantine: string;
  counts: Counts;
}

export const isBinary = ({ files }: Job): boolean => files.format === 'xlsx' || files.format === 'parquet';

function firstOf({ bytes, ends }: Packed, count: number): Packed {
  const kept = Array.from({ length: Math.min(count, ends.length) }, (_, index) => ends[index] as number);
  return { bytes: bytes.subarray(0, kept.at(-1) ?? 0), ends: kept };
}

async function readSample(context: Context, scope: Scope, count: number): Promise<Batch[]> {
  const [source, { request }] = [await context.source(), await context.output()];
  const { signal } = context.worker;
  const ordered = context.job.files.order === 'cursor';
  const batches: Batch[] = [];
  let wanted = count;
  for await (const { records, keys } of source.read(scope, {
    shape: 'json',
    metadata: request.metadata,
    tracked: false,
    ordered,
    signal,
  })) {
    batches.push({ records: firstOf(records, wanted), keys: firstOf(keys, wanted) });
    wanted -= records.ends.length;
    if (wanted <= 0) break;
  }
  return batches;
}

async function writeSample(context: Context, window: WindowInfo, scope: Scope, count: number): Promise<Sample> {
  const { job } = context;
  const readable = {
    compression: undefined,
    zipEntry: undefined,
    pgp: undefined,
    maxRecords: undefined,
    maxBytes: undefined,
  };
  const files = { ...job.files, ...readable, ...(isBinary(job) && { format: 'jsonl' as const }) };
  // Records give the same bytes in either shape.
  const output = await openOutput({ ...job, files }, { ...(await context.description()), shapes: ['json'] });
  const fields = output.needsFields ? await (await context.source()).fields(scope) : [];
  const written = { data: [] as Buffer[], quarantine: [] as Buffer[] };
  const open: OpenFile = (kind) => ({ write: async (chunk) => void written[kind].push(chunk), close: async () => {} });
  const counts = await output.write(Readable.from(await readSample(context, scope, count)), window, fields, open);
  const text = (await import('iconv-lite')).default.decode(Buffer.concat(written.data), files.encoding);
  return { text, quarantine: Buffer.concat(written.quarantine).toString(), counts };
}

async function chooseWindow(
  context: Context,
  typed: Range,
): Promise<Pick<NextWindow, 'shown' | 'range' | 'pieces' | 'indices'> & Partial<NextWindow> & { window: WindowInfo }> {
  const head = await context.ledger.head();
  if (typed.from === undefined && typed.to === undefined) {
    await checkIdentity(context, head);
    const next = await findNextWindow(context, head);
    return { ...next, window: await describeWindow(context, head, 'next', next.shown) };
  }
  const range = await parseRange(context, typed);
  const indices = await chooseIndices(context, head, 'manual', range);
  const pieces = await cutWindow(context, { ...range, indices }, false);
  return { shown: range, range, pieces, indices, window: await describeWindow(context, head, 'manual', range) };
}

/** The window that a run would open now, with up to `count` of its records. It changes nothing. */
export async function preview(context: Context, typed: Range, count: number): Promise<Preview> {
  const { job } = context;
  const source = await context.source();
  const { window, range, pieces, indices, horizon } = await chooseWindow(context, typed);
  const [first] = pieces;
  const [records, later] = await Promise.all([
    first ? source.count({ ...range, indices }) : 0,
    job.cursor && window.kind === 'next' ? source.count({ from: range.to, indices }) : 0,
  ]);
  const perFile = job.files.maxRecords ?? Number.MAX_SAFE_INTEGER;
  const files = pieces.reduce((sum, piece) => sum + Math.ceil(piece.records / perFile), 0);
  const names: string[] = [];
  for (let seq = 1; seq <= Math.max(1, Math.min(files, NAMES_SHOWN)); seq++) {
    names.push(await dataPath(context, window, seq, Math.max(0, Math.min(perFile, records - (seq - 1) * perFile))));
  }
  // An empty window borrows other records, so that the format can still be tried.
  const scope = first ? { from: first.from, to: first.to, part: first.part, indices } : { indices };
  return {
    window,
    records,
    later,
    heldBy: horizon?.heldBy,
    files: { count: files || Number(job.files.empty), names },
    sample: { ...(await writeSample(context, window, scope, count)), fromWindow: first !== undefined },
  };
}
