import { fromNanos, toNanos } from '../../cursor.ts';
import type { Json } from '../../json.ts';
import type { Horizon, SourceOptions } from '../source.ts';
import type { SqlCursor } from '../sql/relation.ts';
import { type OpenTransaction, safeMark } from '../sql/safe-mark.ts';
import { lastDay, settledWallClock } from '../sql/wall-clock.ts';
import { type Column, spellInstant } from './columns.ts';
import type { PostgresRelation } from './relation.ts';
import { READER } from './session.ts';

const DEFAULT_END_OFFSET_MS = 60_000;
const DAY_MS = 86_400_000;

export async function horizonOf(
  relation: PostgresRelation,
  options: SourceOptions,
  memo: Json | undefined,
): Promise<Horizon> {
  const { cursor, subject } = relation;
  if (!cursor || !subject.cursor) return {};
  const clock = await readClock(relation);
  const open = async (): Promise<OpenTransaction[]> => (clock.standby ? [] : openTransactions(relation));
  const slow = relation.database.slowTransactions;
  if (cursor.kind === 'number') {
    return safeMark({ kind: 'number', mark: await highest(relation, cursor), now: clock.now, open, slow }, memo);
  }

  const { now, replayed, standby, caughtUp } = clock;
  const horizon: Horizon =
    standby && !caughtUp
      ? { to: replayed, heldBy: { what: 'this standby, which lags behind its primary', since: replayed ?? now } }
      : await safeMark({ kind: 'timestamp', mark: now, now, open, slow }, memo);
  if (horizon.to === undefined) return horizon;
  const endOffset = BigInt(Math.round(options.cursor?.endOffset ?? DEFAULT_END_OFFSET_MS)) * 1_000_000n;
  let nanos = toNanos(horizon.to) - endOffset - tickOf(subject.cursor);
  // A standby cannot tell a quiet primary from one that it no longer hears.
  if (replayed !== undefined && toNanos(replayed) < nanos) nanos = toNanos(replayed);
  const instant = fromNanos(nanos, 'timestamp');
  if (cursor.kind === 'timestamp') return { ...horizon, to: instant };
  const wallClock = settledWallClock(instant, options.timezone);
  const repairsToday = subject.key.length > 0 && (options.cursor?.lookback ?? 0) >= DAY_MS;
  return { ...horizon, to: subject.cursor.type === 'date' ? lastDay(wallClock, repairsToday) : wallClock };
}

/** The column's resolution in nanoseconds. A later row may be rounded down by up to this much. */
function tickOf({ modifier }: Column): bigint {
  return 10n ** BigInt(9 - (modifier < 0 ? 6 : modifier));
}

interface Clock {
  now: string;
  standby: boolean;
  /** On a standby, when the last transaction that it replayed was committed. */
  replayed: string | undefined;
  caughtUp: boolean;
}

async function readClock({ database }: PostgresRelation): Promise<Clock> {
  const { rows } = await database.transaction((transaction) =>
    transaction.finish(`select ${spellInstant('clock_timestamp()')}, pg_is_in_recovery(),
      case when pg_is_in_recovery() then ${spellInstant('pg_last_xact_replay_timestamp()')} end,
      pg_last_wal_replay_lsn() >= pg_last_wal_receive_lsn() and exists (select from pg_stat_wal_receiver)`),
  );
  const [now, standby, replayed, caughtUp] = rows[0] ?? [];
  return { now: now as string, standby: standby === 't', replayed: replayed ?? undefined, caughtUp: caughtUp === 't' };
}

async function highest(relation: PostgresRelation, { sql, finite }: SqlCursor): Promise<string | undefined> {
  const rows = await relation.select({}, (from) => `select max(${sql}) from ${from} where ${finite}`);
  return rows[0]?.[0] ?? undefined;
}

/**
 * Any role sees each open transaction as a `virtualxid` lock, even before it writes. Autovacuum is known by having no
 * user. Prepared transactions are listed second, so that one being prepared meanwhile is not missed by both lists.
 */
async function openTransactions({ database, subject }: PostgresRelation): Promise<OpenTransaction[]> {
  // `nextval` takes this lock until its transaction ends, so readers need not hold a serial cursor back.
  const writersOnly = `and l.pid in (select pid from locks where mode = 'RowExclusiveLock')`;
  const { rows } = await database.transaction((transaction) =>
    transaction.finish(`
      with locks as (select * from pg_locks)
      select l.virtualxid, ${spellInstant('a.xact_start')}, false,
        format('the open transaction of process %s (%s)', l.pid,
          concat_ws(', ', 'user ' || a.usename, 'application ' || nullif(a.application_name, '')))
      from locks l join pg_stat_activity a using (pid)
      where l.locktype = 'virtualxid' and l.mode = 'ExclusiveLock' and l.granted and l.pid <> pg_backend_pid()
        and a.datname = current_database() and a.usesysid is not null and a.application_name <> '${READER}'
        and l.pid not in (select pid from pg_stat_replication) ${subject.serial ? writersOnly : ''}
      union all
      select 'prepared ' || transaction, ${spellInstant('prepared')}, true,
        format('the prepared transaction %L (user %s)', gid, owner)
      from pg_prepared_xacts where database = current_database()`),
  );
  return rows.map(([id, began, prepared, what]) => ({
    id: id as string,
    what: what as string,
    began: began ?? undefined,
    prepared: prepared === 't',
  }));
}
