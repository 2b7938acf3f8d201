import type { Batch } from '../../batch.ts';
import { FerryError } from '../../errors.ts';
import type { ReadOptions, Scope } from '../source.ts';
import { inScope } from '../sql/relation.ts';
import { toTally } from '../sql/tally.ts';
import { Encoder, type Layout } from './encoder.ts';
import { Frames } from './frames.ts';
import type { PostgresRelation } from './relation.ts';
import type { Transaction } from './session.ts';
import { signatureOf } from './subject.ts';

/** The table was altered since it was described. Nothing has been read. */
export class ColumnsChanged extends FerryError {}

export async function* readRows(relation: PostgresRelation, scope: Scope, options: ReadOptions): AsyncGenerator<Batch> {
  const { database, cursor, subject } = relation;
  const { signal } = options;
  const layout = layoutOf(relation, options);
  const encoder = new Encoder(layout);
  const transaction = await database.open();
  const onAbort = (): void => void transaction.socket.destroy();
  signal.addEventListener('abort', onAbort);
  try {
    signal.throwIfAborted();
    const from = await relation.bind(transaction, scope);
    // Binary values mean nothing without their types. From here on the transaction's lock keeps those as they are.
    if (signatureOf((await transaction.describe(`select * from ${from}`)).fields) !== subject.signature) {
      throw new ColumnsChanged('transient', `The source's columns changed at ${database.server.name}.`);
    }
    // The hash travels with each row, so the tally is of the very rows read and costs no second scan.
    const list = [...layout.sent.map(({ wire }) => wire), ...(layout.hashed ? [relation.hash] : [])];
    const order = [...(cursor ? [cursor.sql] : []), ...relation.key];
    const orderBy = options.ordered && order.length > 0 ? `order by ${order.join(', ')}` : '';
    const select = `select ${list.join(', ')} from ${from} where ${inScope(relation, scope)} ${orderBy}`;
    for await (const batch of copyOut(transaction, select, encoder)) {
      signal.throwIfAborted();
      yield batch;
    }
    if (layout.hashed) options.onTally?.(toTally(encoder.rows, encoder.hash));
  } catch (error) {
    signal.throwIfAborted();
    throw database.server.explain(error);
  } finally {
    signal.removeEventListener('abort', onAbort);
    await transaction.release();
  }
}

function layoutOf({ subject, version }: PostgresRelation, options: ReadOptions): Layout {
  const { columns } = subject;
  const { shape, tracked } = options;
  const chosen = options.columns?.map((name) => columns.find((column) => column.name === name)) ?? columns;
  const cells = shape === 'keys' ? [] : chosen;
  const key = [tracked ? version : subject.key, version].find(({ length }) => length > 0) ?? columns.slice(0, 1);
  const sent = columns.filter((column) => cells.includes(column) || key.includes(column));
  return {
    shape,
    sent,
    hashed: tracked && options.onTally !== undefined,
    cells: cells.map((column) => (column ? sent.indexOf(column) : -1)),
    key: key.map((column) => sent.indexOf(column)),
  };
}

/** Takes the socket's chunks for the length of a COPY. The driver still gets every message that is not a row. */
async function* copyOut(transaction: Transaction, select: string, encoder: Encoder): AsyncGenerator<Batch> {
  const { socket } = transaction;
  const [driver] = socket.listeners('data') as [(chunk: Buffer) => void];
  const frames = new Frames(encoder, driver);
  let wake = (): void => {};
  const onData = (chunk: Buffer): void => {
    try {
      frames.push(chunk);
    } catch (error) {
      socket.destroy(error as Error);
    }
    if (encoder.batches.length > 1) {
      socket.pause();
      transaction.expectAnswer(false);
    }
    if (encoder.batches.length > 0) wake();
  };
  socket.off('data', driver).on('data', onData);

  let running = true;
  const copied = transaction.finish(`copy (${select}) to stdout (format binary)`);
  const onEnd = (): void => {
    running = false;
    socket.off('data', onData).on('data', driver).resume();
    wake();
  };
  // After an error the driver may have half a message to come, so the connection is not used again.
  copied.catch(() => socket.destroy()).then(onEnd);

  while (running) {
    const batch = encoder.batches.shift();
    if (socket.isPaused()) {
      transaction.expectAnswer(true);
      socket.resume();
    }
    if (batch) yield batch;
    else await new Promise<void>((resolve) => (wake = resolve));
  }
  const { rowCount } = await copied;
  encoder.flush();
  if (rowCount !== encoder.rows) throw new Error(`it sent ${rowCount} rows, of which ${encoder.rows} arrived`);
  yield* encoder.batches;
}
