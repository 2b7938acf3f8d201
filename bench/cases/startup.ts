// What a call costs when there is nothing to export.
import type { Case } from '../case.ts';
import { type DataSpec, prepareData } from '../data.ts';
import { writeJob } from '../export-case.ts';
import { ferryCommand, measure } from '../measure.ts';
import { checkOutput, jsonId, lineReader } from '../output.ts';
import { partners } from '../partner.ts';

const help: Case = {
  name: 'help',
  target: { seconds: 0.15 },
  async prepare(stage) {
    const folder = await stage.folder();
    return {
      ferry: { name: 'ferry', run: () => measure(ferryCommand('--help'), folder) },
      limit: { name: 'node alone', run: () => measure({ argv: [process.execPath, '--eval', '0'] }, folder) },
    };
  },
};

function idle(source: DataSpec['source']): Case {
  return {
    name: `${source}-idle`,
    target: { seconds: 0.5 },
    async prepare(stage) {
      // Recent records, so that each idle run also rechecks them for late ones.
      const spec = { source, scale: 0.1, recent: true };
      const data = await prepareData(stage, spec);
      const partner = await partners.sftp(stage);
      const [folder, directory] = [await stage.folder(), await partner.folder()];
      await writeJob(folder, spec, data, { ...partner.destination, directory });
      const run = async (): ReturnType<typeof measure> => {
        const sample = await measure(ferryCommand('run', 'trades.yml'), folder);
        await checkOutput(directory, data.records, lineReader(jsonId));
        return sample;
      };
      await run();
      return { ferry: { name: 'ferry', run } };
    },
  };
}

export default [help, idle('search'), idle('postgres')];
