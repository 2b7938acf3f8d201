import { openServer } from '../../postgres/connection.ts';
import type { RowDestination, RowOptions } from '../rows.ts';
import { openTables } from '../sql/session.ts';
import { connectPostgres } from './database.ts';
import type { PostgresSettings } from './settings.ts';

export function openPostgres(settings: PostgresSettings, options: RowOptions): RowDestination {
  const server = openServer(settings, { connections: settings.connections, application: 'ferry' });
  return openTables(server.name, () => connectPostgres(server, settings.stallTimeout), settings, options);
}
