import type { ApplyOptions, RowFile } from '../../destinations/rows.ts';
import { FerryError } from '../../errors.ts';
import type { WindowInfo } from '../../formats/output.ts';
import type { Head } from '../../ledger/records.ts';
import type { Field } from '../../sources/source.ts';
import type { Context } from '../context.ts';
import { uniqueId } from '../worker.ts';
import { stagedBytes } from './body.ts';
import type { Handover, Outcome } from './publish.ts';

/** All of a `RowFile` that a window's files share. `source` is the window's fields. */
export async function describeRows(
  context: Context,
  head: Head,
  window: WindowInfo,
  source: Field[],
): Promise<Omit<RowFile, 'seq' | 'records' | 'bytes'>> {
  const { job } = context;
  const fields = job.transform
    ? (await (await import('../../records/index.ts')).openRecords(job)).fields(source)
    : source;
  const nameOf = ({ path }: Field): string => path.join('.');
  const keyFields = fields.filter(({ key }) => key !== undefined).sort((a, b) => (a.key ?? 0) - (b.key ?? 0));
  // Part of a key is no key.
  const isWhole = keyFields.length > 0 && keyFields.length === source.filter(({ key }) => key !== undefined).length;
  const cursor = fields.find((field) => field.cursor);
  return {
    stream: `${job.name}@${head.id}`,
    window,
    sourceType: job.source.type,
    fields,
    key: isWhole ? keyFields.map(nameOf) : undefined,
    cursor: cursor && nameOf(cursor),
  };
}

function rejecter({ context, file, window }: Handover): ApplyOptions['reject'] {
  const { job, ledger, store, worker } = context;
  let count = 0;
  return async (rejected) => {
    const [first] = rejected;
    if (!first) return;
    if (job.onBadRecord === 'fail') {
      throw new FerryError('refused', `The destination cannot take record ${first.name}: ${first.reason}`, {
        next: 'Change the destination so that it fits, or set onBadRecord: quarantine to go on without it.',
      });
    }
    const blob = store.createBlob(
      `${ledger.keys.folder('quarantine', window.info.number)}rejected-${file.seq}-${uniqueId(worker)}.jsonl`,
    );
    const lines = rejected.map(
      ({ name, reason, record }) =>
        `{"key":${JSON.stringify(name)},"reason":${JSON.stringify(reason)},"record":${record.toString().trimEnd()}}\n`,
    );
    await blob.write(Buffer.from(lines.join('')));
    await blob.close();
    count += rejected.length;
    file.rejected = count;
  };
}

/** A row destination makes a second try harmless by itself, so there is no intent to record. */
export async function publishRows(handover: Handover): Promise<Outcome> {
  const { context, head, window, file, signal, turn } = handover;
  const shared = await describeRows(context, head, window.info, window.fields);
  const rows: RowFile = {
    ...shared,
    seq: file.seq ?? 0,
    records: file.records,
    bytes: () => stagedBytes(context, file, signal),
  };
  await turn;
  await context.target.use((session) => session.apply(rows, { signal, reject: rejecter(handover) }));
  return 'delivered';
}
