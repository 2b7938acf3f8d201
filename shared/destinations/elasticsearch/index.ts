import { addressOf } from '../../search/settings.ts';
import type { RowDestination, RowFile, RowOptions, RowSession } from '../rows.ts';
import { Bulk } from './bulk.ts';
import { asWriteFailure, reach } from './cluster.ts';
import { Copier } from './copy.ts';
import { wholeMapping } from './mapping.ts';
import type { Mode } from './mode.ts';
import type { ElasticsearchSettings } from './settings.ts';
import { Throttle } from './throttle.ts';
import { Updater } from './update.ts';

/** The source's `index` as a pattern, with any date in place of `{date}`. */
function sourcePattern({ source }: RowOptions): string {
  return [source?.index ?? []]
    .flat()
    .join(',')
    .replace(/\{[^}]*\}/g, '*')
    .replace(/\s/g, '');
}

function explained<T>(work: Promise<T>): Promise<T> {
  return work.catch((error) => Promise.reject(asWriteFailure(error)));
}

export function openElasticsearch(settings: ElasticsearchSettings, options: RowOptions): RowDestination {
  const mapping = settings.mapping && wholeMapping(settings.mapping);
  const throttle = new Throttle(settings.maxRecordsPerSecond);
  const prepared = new Map<string, { window: number; done: Promise<void> }>();

  function once({ stream, window: { number } }: RowFile, prepare: () => Promise<void>): Promise<void> {
    const known = prepared.get(stream);
    if (known && known.window >= number) return known.done;
    const done = prepare();
    prepared.set(stream, { window: number, done });
    done.catch(() => prepared.delete(stream));
    return done;
  }

  async function connect(): Promise<RowSession> {
    const cluster = await reach(settings);
    const shared = { settings, mapping, cluster, bulk: new Bulk(cluster, throttle), once };
    const mode: Mode =
      settings.mode === 'index' ? new Copier(shared) : new Updater(shared, settings.index ?? sourcePattern(options));
    return {
      apply: (file, applying) => explained(mode.apply(file, applying)),
      compare: (file) => explained(mode.compare(file)),
      check: (file) => explained(mode.check(file)),
      settle: async (stream, settling) => explained(Promise.resolve(mode.settle?.(stream, settling))),
      close: async () => cluster.close(),
    };
  }

  return { account: (addressOf(settings) as URL).origin, filesInFlight: 1, connect };
}
