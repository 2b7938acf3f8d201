import { DateTime, Info } from 'luxon';
import type { Finding } from '../../finding.ts';
import type { SourceOptions } from '../source.ts';
import type { PostgresRelation } from './relation.ts';
import type { PostgresSettings } from './settings.ts';

export async function checkRelation(
  relation: PostgresRelation,
  settings: PostgresSettings,
  options: SourceOptions,
): Promise<Finding[]> {
  const { database, subject, cursor } = relation;
  const { name, host, encrypted } = database.server;
  const [[version, standby, serverZone] = []] = await relation.select(
    {},
    (from) => `select current_setting('server_version'), pg_is_in_recovery(),
      (select reset_val from pg_settings where name = 'TimeZone'), exists (select src from ${from} limit 0)`,
  );
  const findings: Finding[] = [{ level: 'ok', message: `${name} is version ${version} and lets the role read.` }];
  const warn = (message: string, next: string): number => findings.push({ level: 'warning', message, next });

  if (!encrypted && !/^(localhost$|127\.|::1$|\/)/.test(host)) {
    warn(`The connection to ${host} is not encrypted.`, 'Add ?sslmode=require to source.url.');
  }
  if (subject.key.length === 0) {
    warn(
      'The source has no key: late rows are found but cannot be sent alone, and rows with one cursor value stay in one slice.',
      'Name the columns that tell rows apart in source.key.',
    );
  } else if (settings.key) {
    const key = relation.key.join(', ');
    const twice = await relation.select(
      {},
      (from) => `select 1 from ${from} group by ${key} having count(*) > 1 limit 1`,
    );
    if (twice.length > 0) {
      findings.push({ level: 'failed', message: 'Two rows have the same source.key.', next: 'Add a column to it.' });
    }
  }
  if (!cursor) return findings;

  const field = `The cursor "${subject.cursor?.name}"`;
  if (!(await relation.isIndexed({}, cursor.sql))) {
    warn(`${field} has no index that gives its order, so each run scans the source.`, 'Create a B-tree index on it.');
  }
  const odd = await relation.select(
    {},
    (from) => `select ${cursor.sql} from ${from} where not (${cursor.finite}) order by 1 desc limit 1`,
  );
  if (/^(infinity|nan)$/i.test(odd[0]?.[0] ?? '')) {
    warn(`${field} holds ${odd[0]?.[0]}, which no window reaches.`, 'Give those rows a real value.');
  }
  if (standby === 't') {
    warn(
      "The server is a standby, which cannot see the primary's open transactions.",
      'Keep cursor.endOffset above the longest writing transaction, and cursor.lookback on.',
    );
  }
  const offsetIn = (zone: string): number => DateTime.now().setZone(zone).offset;
  if (cursor.kind === 'local' && serverZone && Info.isValidIANAZone(serverZone)) {
    if (offsetIn(serverZone) !== offsetIn(options.timezone)) {
      warn(
        `${field} has no time zone and is read in ${options.timezone}, but the server's zone is ${serverZone}.`,
        'Set timezone to the zone in which the rows are stamped.',
      );
    }
  }
  return findings;
}
