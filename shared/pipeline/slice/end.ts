import type { Delivery, StagedFile, WindowRecord } from '../../ledger/records.ts';
import type { Context, LedgerContext } from '../context.ts';
import { pathOf, renderName } from '../names.ts';
import { dataPath } from '../upload/files.ts';
import { type Attempt, textFile } from './attempt.ts';

/** The data files of a window that have their names, in the order of their numbers. */
export async function dataFilesOf({ ledger }: LedgerContext, window: WindowRecord): Promise<StagedFile[]> {
  const slices = window.slices.filter(({ result }) => result?.files).sort((a, b) => (a.firstSeq ?? 0) - (b.firstSeq ?? 0));
  const files: StagedFile[] = [];
  for (const { id } of slices) {
    const delivery = await ledger.read<Delivery>(ledger.keys.delivery(window.info.number, id));
    for (const file of delivery?.files ?? []) if (file.role === 'data') files.push(file);
  }
  return files;
}

/** Stages what follows a window's data: the file of an empty window, the manifest and the done marker. */
export async function stageEnd(context: Context, window: WindowRecord, attempt: Attempt): Promise<void> {
  const { job } = context;
  const { info } = window;
  if (window.numbered === 0) {
    const path = await dataPath(context, info, 1, 0);
    await (await context.output()).writeEmpty(info, window.fields, () => attempt.openFile({ role: 'data', path }));
  }
  const pathFor = (template: string): string => pathOf(job, info, renderName(job, info, template));
  if (job.files.manifest) {
    const files = [...(await dataFilesOf(context, window)), ...attempt.files].map(({ path, records, bytes, sha256 }) => ({ name: path, records, bytes, sha256 }));
    const records = files.reduce((sum, file) => sum + file.records, 0);
    const manifest = { job: info.job, window: info.number, kind: info.kind, from: info.from ?? null, to: info.to ?? null, time: info.time, records, files };
    const writer = attempt.openFile({ role: 'manifest', path: pathFor(job.files.manifest) });
    await writer.write(Buffer.from(`${JSON.stringify(manifest, null, 2)}\n`));
    await writer.close(0);
  }
  if (job.files.doneMarker) attempt.files.push(textFile('marker', pathFor(job.files.doneMarker), ''));
}
