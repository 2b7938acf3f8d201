import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { stringify } from 'yaml';
import type { Case, Contender, Target } from './case.ts';
import { type Data, type DataSpec, prepareData } from './data.ts';
import { limitOf } from './limit.ts';
import { type Command, ferryRun, measureOn } from './measure.ts';
import { checkOutput, csvId, jsonId, lineReader, type Reader } from './output.ts';
import { type Partner, partners } from './partner.ts';
import { type Exporter, scriptCommand } from './peers.ts';
import type { Stage } from './stage.ts';

/** An export of the trades to a partner's server, with Ferry's defaults but for what is given here. */
export interface ExportSpec extends DataSpec {
  destination?: keyof typeof partners;
  /** To the partner. */
  roundTripMs?: number;
  /** The job's `files`. By default JSON Lines, 100,000 records a file. */
  files?: { format?: string; maxRecords?: number; [key: string]: unknown };
  /** Top-level keys of the job, which replace the usual ones. */
  job?: object;
  /** Keys to add to the job's `source`. */
  sourceKeys?: object;
  /** Keys to add to its `destination`. */
  destinationKeys?: object;
  /** By default, reads JSON Lines or CSV. */
  read?: Reader;
  /** Runs once with each of the partner's uploaders. */
  peer?: Exporter;
  /** What `timesBasePerByte` and `timesBasePerRecord` compare with. */
  base?: ExportSpec;
}

const recordsPerFile = 100_000;

/** Writes `trades.yml` into `folder`. */
export async function writeJob(folder: string, spec: ExportSpec, data: Data, destination: object): Promise<void> {
  const source =
    data.source === 'search' ? { type: 'elasticsearch', index: data.name } : { type: 'postgres', table: data.name };
  const job = {
    source: { ...source, url: data.url, ...spec.sourceKeys },
    cursor: { field: 'collected_at' },
    files: { maxRecords: recordsPerFile, ...spec.files },
    destination: { ...destination, ...spec.destinationKeys },
    ...spec.job,
  };
  await writeFile(join(folder, 'trades.yml'), stringify(job));
}

interface Scene {
  data: Data;
  partner: Partner;
  ferry: Contender;
  /** Runs a command with a new working folder and a new remote one, and checks what arrives. */
  contender(name: string, command: (folder: string, remote: string) => Promise<Command>): Contender;
}

async function setScene(stage: Stage, spec: ExportSpec, ferryName: string): Promise<Scene> {
  const data = await prepareData(stage, spec);
  const partner = await partners[spec.destination ?? 'sftp'](stage, spec.roundTripMs);
  const read = spec.read ?? lineReader(spec.files?.format === 'csv' ? csvId : jsonId);
  const contender: Scene['contender'] = (name, command) => ({
    name,
    async run() {
      const [folder, remote] = [await stage.folder(), await partner.folder()];
      try {
        const sample = await measureOn(stage, await command(folder, remote), folder);
        return { ...sample, output: await checkOutput(remote, data.records, read) };
      } finally {
        for (const used of [folder, remote]) await rm(used, { recursive: true });
      }
    },
  });
  const ferry = contender(ferryName, async (folder, directory) => {
    await writeJob(folder, spec, data, { ...partner.destination, directory });
    return ferryRun('trades.yml');
  });
  return { data, partner, ferry, contender };
}

async function peersOf({ data, partner, contender }: Scene, { peer, files }: ExportSpec): Promise<Contender[]> {
  if (!peer) return [];
  const exporter = await peer(data, files?.maxRecords ?? recordsPerFile);
  return (await partner.uploaders()).map((uploader) =>
    contender(`${exporter.name} + ${uploader.name}`, async (_, remote) => scriptCommand([exporter, uploader], remote)),
  );
}

export function exportCase(
  name: string,
  target: Target,
  describe: ExportSpec | ((stage: Stage) => Promise<ExportSpec>),
): Case {
  return {
    name,
    target: { ...target, peakMb: 300 },
    async prepare(stage) {
      const spec = typeof describe === 'function' ? await describe(stage) : describe;
      const scene = await setScene(stage, spec, 'ferry');
      return {
        ferry: scene.ferry,
        peers: await peersOf(scene, spec),
        base: spec.base && (await setScene(stage, spec.base, 'ferry, base case')).ferry,
        limit: limitOf(scene.data, spec.files?.format === 'csv' ? 'csv' : 'jsonl'),
      };
    },
  };
}
