import type { SearchClient } from '../../search/client.ts';
import type { RowFile, RowSession } from '../rows.ts';
import type { Bulk } from './bulk.ts';
import type { Mapping } from './mapping.ts';
import type { ElasticsearchSettings } from './settings.ts';

/** What `mode` decides. */
export type Mode = Omit<RowSession, 'close'>;

export interface Shared {
  settings: ElasticsearchSettings;
  mapping: Mapping | undefined;
  cluster: SearchClient;
  bulk: Bulk;
  /** Makes ready for a window's writes. Its other files, on any connection, wait for the same work. */
  once(file: RowFile, prepare: () => Promise<void>): Promise<void>;
}
