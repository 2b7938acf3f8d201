import { FerryError } from '../../errors.ts';
import type { Finding } from '../../finding.ts';
import type { Field, Scope, Source, SourceOptions } from '../source.ts';
import { Content } from './content.ts';
import { fieldsIn } from './fields.ts';
import { Unpacker } from './gzip.ts';
import { findHorizon, steadily } from './horizon.ts';
import { listFiles } from './listing.ts';
import { readExtents } from './read.ts';
import type { FileSettings } from './settings.ts';
import type { Extent, Memo, Part } from './state.ts';
import { hasChanged } from './survey.ts';

const NO_RANGES = "A file source's position is an offset in each file, so it has no ranges to name.";

const MESSAGE: Field = { path: ['message'], type: 'text' };
const ORIGIN: Field[] = [
  { path: ['_file'], type: 'text' },
  { path: ['_offset'], type: 'integer' },
];

const partOf = ({ part }: Scope): Part => (part as Part | undefined) ?? { extents: [], records: 0 };

async function check(settings: FileSettings, unpacker: Unpacker): Promise<Finding[]> {
  const { entries, unreadable } = listFiles(settings, []);
  for (const entry of entries) await new Content(entry, unpacker).head();
  const rotated = entries.filter((entry) => entry.rotated).length;
  const found: Finding =
    entries.length > 0
      ? { level: 'ok', message: `Files that can be read: ${entries.length - rotated} live, ${rotated} rotated.` }
      : {
          level: 'warning',
          message: `No file matches ${[settings.path].flat().join(' or ')} yet.`,
          next: 'Runs wait for one. If there should be one already, correct source.path.',
        };
  const skipped = unreadable.slice(0, 1).map(
    (path): Finding => ({
      level: 'warning',
      message: `${path} is left out, since only gzip can be unpacked.`,
      next: 'Have the logs compressed with gzip.',
    }),
  );
  return [found, ...skipped];
}

export function openFile(settings: FileSettings, { files: rolling = {} }: SourceOptions): Source {
  const unpacker = new Unpacker();
  const blanks = rolling.format === 'text';
  /** What the latest horizon offered: the only records whose fields can be asked for by range. */
  let offered: Extent[] = [];

  return {
    describe: async () => ({
      cursorKind: 'number',
      // Files are known by their bytes, so no change of the settings can make a saved offset point elsewhere.
      identity: {},
      keyed: false,
      shapes: settings.format === 'text' ? ['json', 'text'] : ['json'],
      ordered: true,
      noRanges: NO_RANGES,
    }),

    async fields(scope): Promise<Field[]> {
      if (settings.format === 'text') return [MESSAGE, ...(settings.origin ? ORIGIN : [])];
      const extents = scope.part ? partOf(scope).extents : offered;
      return fieldsIn(
        readExtents(settings, unpacker, extents, { shape: 'json', signal: new AbortController().signal }),
      );
    },

    async horizon(memo, mayWait = false) {
      const horizon = await findHorizon({ settings, rolling, unpacker, mayWait }, memo as Memo | undefined);
      offered = horizon.pieces?.flatMap((piece) => partOf(piece).extents) ?? [];
      return horizon;
    },

    async hasNews(memo) {
      const known = memo as Memo | undefined;
      return !known || (known.dueAt ?? 0) <= Date.now() || hasChanged(settings, known);
    },

    count: async (scope) => partOf(scope).records,
    countMissing: async () => 0,
    async cut(scope) {
      if (!scope.part) throw new FerryError('usage', NO_RANGES);
      return [{ from: scope.from, to: scope.to, part: scope.part, records: partOf(scope).records }];
    },
    read: (scope, options) => readExtents(settings, unpacker, partOf(scope).extents, { ...options, blanks }),
    tally: () => Promise.reject(new FerryError('usage', NO_RANGES)),
    check: () => steadily(() => check(settings, unpacker)),
    close: async () => unpacker.close(),
  };
}
