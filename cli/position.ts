import Big from 'big.js';
import { fromNanos, toNanos } from '../shared/cursor.ts';
import { FerryError } from '../shared/errors.ts';
import type { JobFile } from '../shared/job/load.ts';
import { toMillis } from '../shared/job/values.ts';
import type { Head } from '../shared/ledger/records.ts';
import { ledgerOf, withContext } from '../shared/operations/context.ts';
import type { Context } from '../shared/pipeline/context.ts';
import { type Move, movePosition, previewMove, setPaused } from '../shared/pipeline/steer/position.ts';
import { agree, forEachJob, type JobOptions, openJobs, resolve } from './jobs.ts';
import { print } from './print.ts';
import { amount } from './words.ts';

interface Options extends JobOptions {
  set?: string;
  rewind?: string;
  reset?: boolean;
  pause?: boolean;
  resume?: boolean;
  yes?: boolean;
}

interface Standing {
  exitCode: 0;
  position: string | null;
  paused: boolean;
  move: Move | undefined;
}

function rewound({ position, cursorKind }: Head, by: string): string {
  if (position === undefined || !cursorKind)
    throw new FerryError('usage', 'The job has no position yet to rewind from.');
  if (cursorKind === 'number') {
    if (/^\d+(\.\d+)?$/.test(by)) return new Big(position).minus(by).toFixed();
    throw new FerryError('usage', `This job's cursor is a number, so --rewind takes one, such as 1000, not "${by}".`);
  }
  const millis = toMillis(by);
  if (millis && millis < Date.now()) return fromNanos(toNanos(position) - BigInt(millis) * 1_000_000n, cursorKind);
  throw new FerryError('usage', `--rewind takes a duration such as 30m, 2h or 1d, not "${by}".`);
}

function consequence({ effect, records }: Move): string {
  if (effect === 'unknown') return 'may skip or resend records, since the cursor is of another type now';
  return effect === 'skip' ? `skips ${amount(records, 'record')}` : `sends ${amount(records, 'record')} again`;
}

async function move(context: Context, { set, rewind, yes }: Options): Promise<Move> {
  const planned = await previewMove(context, rewind === undefined ? set : rewound(await context.ledger.head(), rewind));
  const { from = 'the start', to = 'the start', effect, records } = planned;
  // A move past the present skips no record yet, but all that are written until then.
  if (effect !== 'none' && (effect !== 'resend' || records > 0)) {
    const later = effect === 'skip' ? ', and any that are yet to be written in between' : '';
    await agree(`Moving from ${from} to ${to} ${consequence(planned)}${later}.`, yes);
  }
  await movePosition(context, planned);
  return planned;
}

export async function position(path: string, options: Options): Promise<number> {
  const moving = (options.set ?? options.rewind ?? options.reset) !== undefined;
  const { files, store } = await openJobs(path, options, moving && 'Moving the position');

  async function work(file: JobFile): Promise<Standing> {
    const context = ledgerOf(file, store);
    if (options.pause) await setPaused(context, true);
    const moved = moving ? await withContext(await resolve(file), store, (full) => move(full, options)) : undefined;
    if (options.resume) await setPaused(context, false);
    const { position = null, paused = false } = await context.ledger.head();
    return { exitCode: 0, position, paused, move: moved };
  }

  return forEachJob(files, options, work, ({ position, paused, move }, { name }) => {
    const effect = move && move.effect !== 'none' ? `; this ${consequence(move)}` : '';
    print(`${name}: ${position ?? 'at the start'}${paused ? ' (paused)' : ''}${effect}`);
  });
}
