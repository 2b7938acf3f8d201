import { randomBytes } from 'node:crypto';
import type { FileSession } from '../destinations/destination.ts';
import { openDestination } from '../destinations/registry.ts';
import { FerryError, kindOf, toFailure } from '../errors.ts';
import type { Finding } from '../finding.ts';
import type { Context } from '../pipeline/context.ts';
import { temporaryPath } from '../pipeline/names.ts';
import { checkIdentity } from '../pipeline/plan/identity.ts';
import { checkDatabases } from '../records/index.ts';
import { preview } from './preview.ts';

export type Area = 'job' | 'state' | 'source' | 'files' | 'destination';
export type AreaFinding = Finding & { area: Area };

const SAMPLE_RECORDS = 100;
const PROBE = Buffer.from('A test by `ferry check`. This file can be removed.\n');

const ok = (message: string): Finding => ({ level: 'ok', message });

export function failed(error: unknown, fallback?: string): Finding {
  const { message, next = fallback } = toFailure(error);
  return { level: 'failed', message, next };
}

async function* checkState({ store, ledger, job }: Context): AsyncIterable<Finding> {
  const key = `checks/${job.name}/${randomBytes(6).toString('hex')}.json`;
  await store.put(key, Buffer.from('{}'), undefined);
  const second = await store.put(key, Buffer.from('[]'), undefined);
  await store.remove([key]);
  if (second !== undefined) {
    throw new FerryError('refused', `${store.location} ignores conditional writes, so files could be sent twice.`, {
      next: 'Keep the state on S3 itself, or in a local directory.',
    });
  }
  const { position } = await ledger.head();
  yield ok(`${store.location} can be written; the job is at ${position ?? 'the start'}.`);
}

async function* checkSource(context: Context): AsyncIterable<Finding> {
  const { job, ledger } = context;
  const source = await context.source();
  const { cursorKind } = await context.description();
  yield ok('Signed in.');
  if (job.cursor) {
    const type = cursorKind === 'local' ? `time with no zone, read as ${job.timezone}` : cursorKind;
    yield ok(`The cursor ${job.cursor.field} is a ${type}.`);
  } else yield ok('There is no cursor, so each run exports everything.');
  yield* await source.check();
  await checkIdentity(context, await ledger.head());
  const missing = job.cursor ? await source.countMissing({}) : 0;
  if (missing > 0) {
    const ignored = job.cursor?.missing === 'ignore';
    yield {
      level: ignored ? 'warning' : 'failed',
      message: `Records with no ${job.cursor?.field} cannot be exported, and there are ${missing.toLocaleString('en-US')}.`,
      next: ignored ? undefined : 'Give them a value, or set cursor.missing: ignore.',
    };
  }
}

async function* checkFiles(context: Context): AsyncIterable<Finding> {
  yield* await checkDatabases(context.job);
  const { sample, files } = await preview(context, {}, SAMPLE_RECORDS);
  const { read, quarantined } = sample.counts;
  if (quarantined > 0) {
    yield {
      level: 'warning',
      message: `${quarantined} of the first ${read} records would be quarantined.`,
      next: 'See them with `ferry preview`.',
    };
  }
  const tried = read === 0 ? 'There is no record to try the format on.' : `A sample of ${read} can be written.`;
  yield ok(`${tried} The next file is named like ${files.names[0]}.`);
}

async function* probe(): AsyncIterable<Buffer> {
  yield PROBE;
}

/** Both names are temporary ones, which no partner collects. */
async function* tryRights({ job }: Context, session: FileSession): AsyncIterable<Finding> {
  const attempt = `check${randomBytes(6).toString('hex')}`;
  const renamed = `.ferry-${attempt}-2.part`;
  let left = await session.write(temporaryPath(job, renamed, attempt, 1), probe(), renamed);
  try {
    const size = await session.size(left);
    if (size === 'absent') {
      yield {
        level: 'failed',
        message: 'A temporary file vanished once written.',
        next: 'Have the partner skip *.part, or set destination.temporaryDirectory.',
      };
      return;
    }
    if (size === 'hidden')
      yield {
        level: 'warning',
        message: 'A file can be written, but the server hides its size, so sizes go unchecked.',
      };
    else if (size === PROBE.length) yield ok('A file can be written.');
    else
      yield {
        level: 'failed',
        message: `${PROBE.length} bytes were sent, and the server has ${size}.`,
        next: 'Ask the partner whether the server converts files.',
      };
    if (job.destination.publish === 'direct') return;
    await session.rename(left, renamed);
    left = renamed;
    yield ok('A file can be renamed.');
  } catch (error) {
    yield failed(
      error,
      kindOf(error) === 'refused' ? 'Ask for the right to rename, or set destination.publish: direct.' : undefined,
    );
  } finally {
    const stuck = await session.remove(left).then(() => undefined, toFailure);
    if (stuck)
      yield {
        level: 'warning',
        message: `The test file ${left} stays behind: ${stuck.message}`,
        next: 'Ask the partner to remove it.',
      };
  }
}

async function* checkDestination(context: Context): AsyncIterable<Finding> {
  const destination = await openDestination(context.job.destination);
  const session = await destination.connect();
  try {
    yield ok(`Reached ${destination.account}.`);
    yield* tryRights(context, session);
  } finally {
    await session.close();
  }
}

async function collect(area: Area, steps: AsyncIterable<Finding>): Promise<AreaFinding[]> {
  const findings: Finding[] = [];
  try {
    for await (const finding of steps) findings.push(finding);
  } catch (error) {
    findings.push(failed(error));
  }
  return findings.map((finding) => ({ area, ...finding }));
}

/** Tries all that a run needs. It moves no position and publishes no file. */
export async function checkJob(context: Context): Promise<AreaFinding[]> {
  const reading = async (): Promise<AreaFinding[]> => {
    const source = await collect('source', checkSource(context));
    // With no source there is no record to try, and the same failure would show twice.
    return source[0]?.level === 'ok' ? [...source, ...(await collect('files', checkFiles(context)))] : source;
  };
  const areas = [collect('state', checkState(context)), reading(), collect('destination', checkDestination(context))];
  return (await Promise.all(areas)).flat();
}
