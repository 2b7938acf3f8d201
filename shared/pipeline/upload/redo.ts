import { type Batch, itemAt, type Packed, pick, rawAt } from '../../batch.ts';
import type { ApplyOptions, Redo } from '../../destinations/rows.ts';
import type { OpenFile } from '../../formats/output.ts';
import type { Handover } from './publish.ts';

type Wanted = Parameters<Redo>[1];

async function* onlyWanted(batches: AsyncIterable<Batch> | Batch[], isWanted: Wanted): AsyncIterable<Batch> {
  for await (const batch of batches) {
    const { records, origins } = batch;
    const kept = Array.from(records.ends, (_, at) => at).filter((at) =>
      isWanted(rawAt(origins as Packed, at), itemAt(records, at)),
    );
    yield pick(batch, kept);
  }
}

/** Stages records anew from what the source holds now, for a destination that found them changed. */
export function redoer({ context, window, signal }: Handover, reject: ApplyOptions['reject']): Redo {
  const { info, fields, parameters, indices } = window;
  return async (origins, isWanted) => {
    const [source, output] = await Promise.all([context.source(), context.output()]);
    const written = { data: [] as Buffer[], quarantine: [] as Buffer[] };
    const open: OpenFile = (kind) => ({
      write: async (chunk) => void written[kind].push(chunk),
      close: async () => {},
    });
    const options = { ...output.request, tracked: false, signal };
    const batches = source.reread?.(origins, { parameters, indices }, options) ?? [];
    await output.write(onlyWanted(batches, isWanted), info, fields, open);
    // Each chunk of a quarantine is one line, whose record must keep its spelling.
    await reject(
      written.quarantine.map((line) => {
        const { key, reason } = JSON.parse(line.toString());
        const start = line.indexOf(':', Buffer.byteLength(JSON.stringify({ key, reason }))) + 1;
        return { name: key, reason, record: line.subarray(start, line.lastIndexOf('}')) };
      }),
    );
    return written.data;
  };
}
