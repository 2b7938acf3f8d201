import { z } from 'zod';
import { integer, json, size, text, textList } from '../../job/values.ts';
import { checkConnection, connectionKeys } from '../../search/settings.ts';
import { needsName, type PairRule, type RowNeeds, type Supply } from '../rows.ts';
import { commonDestinationKeys } from '../settings.ts';

const BATCH_RECORDS = 5000;
/** Under a rate limit, a file is sized to take no longer than this. */
const BATCH_SECONDS = 30;

const ONE_INDEX = /^(?![-_+]|\.{1,2}$)(?:[^A-Z\s\\/*?"<>|,#:{}]|\{table\})+$/;
const PATTERNS = /^(?![-_,]|\.{1,2}$)[^\s\\/?"<>|#:{}]+$/;

export const elasticsearchSettings = z
  .strictObject({
    type: z.literal('elasticsearch').describe('Also serves OpenSearch.'),
    ...connectionKeys,
    mode: z
      .enum(['index', 'update'])
      .default('index')
      .describe('`index` copies whole records; `update` writes changes back to the documents that were read.'),
    index: text()
      .optional()
      .describe("The index to copy into, which may hold `{table}`. With `update`, a pattern. Default: the source's."),
    key: textList().optional().describe("The fields that make a copy's id. Default: the source's key."),
    mapping: z
      .record(text(), json())
      .optional()
      .describe('Added to the index before the first write, such as `{ properties: { at: { type: date } } }`.'),
    maxBulkBytes: size()
      .pipe(z.number().max(100 * 2 ** 20, 'must be at most 100MB.'))
      .prefault('4MB')
      .describe('The largest bulk request. A larger document is sent alone.'),
    maxRecordsPerSecond: integer(1, 1e9).optional().describe('A cap on the writing rate, across all workers.'),
    connections: commonDestinationKeys.connections.describe('The most bulk requests in flight, across all workers.'),
  })
  .superRefine(checkConnection)
  .superRefine(({ mode, index, key }, context) => {
    const refuse = (name: string, message: string): void => context.addIssue({ code: 'custom', path: [name], message });
    if (mode === 'index' && !ONE_INDEX.test(index ?? '')) refuse('index', 'Name one index or alias, in lower case.');
    if (mode === 'index') return;
    if (index && !PATTERNS.test(index)) refuse('index', "Give a name or pattern, or leave it out for the source's.");
    if (key) refuse('key', 'With mode: update each document keeps its own id. Remove key.');
  });

export type ElasticsearchSettings = z.output<typeof elasticsearchSettings>;

function copyRules({ index = '', key }: ElasticsearchSettings, supply: Supply): PairRule[] {
  const holdsTable = index.includes('{table}');
  // Documents bring their ids, and the lines of a file take their places for ids.
  const hasIds = ['elasticsearch', 'file'].includes(supply.sourceType);
  return [
    needsName('index', holdsTable, supply),
    [
      'index',
      supply.tables === 'several' && !holdsTable,
      'needs {table}, or rows of different tables would replace each other.',
    ],
    ['key', supply.keyless && !hasIds && !key, 'is needed to make ids, since these records have no key of their own.'],
  ];
}

export function elasticsearchNeeds(settings: ElasticsearchSettings): RowNeeds {
  const { mode, key, maxRecordsPerSecond = Infinity } = settings;
  return {
    // Every write carries a condition or a version, so files may overtake each other.
    inOrder: false,
    readsAhead: mode === 'index',
    keepsLast: key !== undefined,
    foldsCase: true,
    settles: mode === 'update',
    inPlace: mode === 'update',
    batchSize: Math.min(BATCH_RECORDS, maxRecordsPerSecond * BATCH_SECONDS),
    rules: (supply) => (mode === 'index' ? copyRules(settings, supply) : []),
    async stager() {
      const { stageChanges, stageCopies } = await import('./staged.ts');
      return mode === 'update' ? stageChanges : stageCopies(key !== undefined);
    },
  };
}
