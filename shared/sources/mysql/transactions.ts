import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { coalesce } from '../../coalesce.ts';
import { fromNanos, toNanos } from '../../cursor.ts';
import type { Server } from '../../mysql/connection.ts';
import { isServerError } from '../../mysql/errors.ts';
import type { Session } from '../../mysql/session.ts';
import type { OpenTransaction } from '../sql/safe-mark.ts';

export interface Look {
  /** The server's clock, read before its transactions. */
  now: string;
  /** `schema` is the default database of the transaction's session. */
  open: (OpenTransaction & { schema: string | null })[];
  /** Why no transaction can be seen. */
  blind?: 'privilege' | 'stale';
}

/** The server refreshes its list only when nobody has read it for 100 ms. */
const QUIET_MS = 105;
const ATTEMPTS = 10;
const ACCESS_DENIED = [1044, 1142, 1227];

/** Looks at the server's writing transactions. A database's tables share the looks. */
export class Transactions {
  /** See `Observation.slow`. */
  readonly slow = new Set<string>();
  readonly #server: Server;
  #latest: Look | undefined;
  #latestAt = -Infinity;
  #reusableUntil = 0;

  constructor(server: Server) {
    this.#server = server;
  }

  /** A look that begins after this call. */
  async fresh(): Promise<Look> {
    await this.#look();
    return this.#latest as Look;
  }

  /** A look that began after `earlier`. */
  async after(earlier: Look): Promise<Look> {
    return this.#latest === earlier ? this.fresh() : (this.#latest as Look);
  }

  /** The last look, if the run that `share` announced has made one. */
  async recent(): Promise<Look> {
    return this.#latest && performance.now() < this.#reusableUntil ? this.#latest : this.fresh();
  }

  /** Many tables are about to ask, which would otherwise cost each a tenth of a second. */
  async share(): Promise<void> {
    await this.fresh();
    this.#reusableUntil = performance.now() + 3000;
  }

  readonly #look = coalesce(async () => {
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      // Chance keeps two processes from spoiling each other's looks in step.
      const wait = this.#latestAt + QUIET_MS + Math.random() * 50 * attempt - performance.now();
      if (wait > 0) await sleep(wait);
      const look = await this.#server.use(lookOnce);
      if (look.blind !== 'privilege') this.#latestAt = performance.now();
      if (look.blind === 'stale' && attempt < ATTEMPTS - 1) continue;
      this.#latest = look;
      return;
    }
  });
}

/** The list is known to be fresh when it shows this very statement running in a transaction of its own. */
async function lookOnce(session: Session): Promise<Look> {
  const now = instantOf((await session.query('select now(6)')).rows[0]?.[0]);
  const token = randomUUID();
  await session.query('start transaction with consistent snapshot');
  const listed = await session
    .query(`select locate('${token}', t.trx_query) > 0, t.trx_id, t.trx_started, t.trx_mysql_thread_id, p.user, p.db
      from information_schema.innodb_trx t left join information_schema.processlist p on p.id = t.trx_mysql_thread_id
      where t.trx_mysql_thread_id = connection_id()
        or t.trx_is_read_only = 0 and (t.trx_rows_modified > 0 or t.trx_lock_structs > 0)`)
    .catch((error) =>
      isServerError(error) && ACCESS_DENIED.includes(error.errno) ? undefined : Promise.reject(error),
    );
  await session.query('commit');
  const own = listed?.rows.find(([isOwn]) => isOwn === '1');
  if (!listed || !own) return { now, open: [], blind: listed ? 'stale' : 'privilege' };

  // Start times are whole seconds in the zone of the server's machine, so only their distance from ours counts.
  const offset = toNanos(now) - toNanos(instantOf(own[2])) - 1_000_000_000n;
  const open = listed.rows
    .filter((row) => row !== own)
    .map(([, id, started, thread, user, schema = null]) => ({
      id: `${id} ${thread} ${started}`,
      what:
        thread === '0'
          ? `the prepared transaction ${id}`
          : `the open transaction of connection ${thread} (user ${user})`,
      began: fromNanos(min(toNanos(instantOf(started)) + offset, toNanos(now)), 'timestamp'),
      prepared: thread === '0',
      schema,
    }));
  return { now, open };
}

const instantOf = (text: string | null | undefined): string => `${text?.replace(' ', 'T')}Z`;
const min = (a: bigint, b: bigint): bigint => (a < b ? a : b);
