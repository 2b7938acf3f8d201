import { createHash } from 'node:crypto';
import { coalesce } from '../../coalesce.ts';
import type { FileDestination, FileSession } from '../../destinations/destination.ts';
import { FerryError, kindOf } from '../../errors.ts';
import type { Job } from '../../job/schema.ts';
import type { Holders } from '../../ledger/records.ts';
import type { LedgerContext } from '../context.ts';
import { isHeld, keepRenewing, newLease, pacer } from '../timing.ts';
import { uniqueId } from '../worker.ts';

/** Connections that nobody uses go back to the account, for other jobs. */
const IDLE_MS = 5000;
/** Tasks that come right after a failed sign-in share its result, rather than each try for itself. */
const FAILURE_MEMORY_MS = 5000;

interface Line {
  session: FileSession;
  busy: number;
}

/** A failure to sign in, as against a failure with a file. */
export class PartnerDown extends FerryError {
  constructor(cause: unknown) {
    const known = cause instanceof FerryError ? cause : undefined;
    super(known?.kind === 'usage' ? 'usage' : 'unavailable', (cause as Error).message, { next: known?.next, cause });
  }
}

/** One worker's connections to the destination, within the cap that all workers on the ledger share. */
export class Partner {
  /** Waits until so many more bytes may be sent. */
  readonly pace: (bytes: number) => Promise<void> | undefined;
  readonly #context: LedgerContext;
  readonly #settings: Job['destination'];
  readonly #destination: () => Promise<FileDestination>;
  readonly #holder: string;
  #lines: Line[] = [];
  readonly #connecting = new Set<Promise<void>>();
  readonly #waiting: { resolve(line: Line): void; reject(error: unknown): void }[] = [];
  #perLine = 1;
  #wanted = 0;
  #granted = 0;
  /** Lower than the grant once the server has turned a further connection away. */
  #tolerated = Infinity;
  #users = 0;
  #down: { error: PartnerDown; until: number } | undefined;
  #idleTimer: NodeJS.Timeout | undefined;
  #stopRenewing: (() => void) | undefined;
  #closing: Promise<void> | undefined;

  constructor(context: LedgerContext, settings: Job['destination'], destination: () => Promise<FileDestination>) {
    this.#context = context;
    this.#settings = settings;
    this.#destination = destination;
    this.#holder = uniqueId(context.worker);
    this.pace = pacer(context.worker, settings.maxBytesPerSecond);
  }

  /** How many calls can be under way at once. */
  get capacity(): number {
    return Math.max(1, this.#granted) * this.#perLine;
  }

  /** Runs `work` with up to one connection a file reserved. Gives `busy` if other workers hold them all. */
  async reserve<T>(files: number, work: () => Promise<T>): Promise<T | 'busy'> {
    const { connections, maxBytesPerSecond } = this.#settings;
    this.#users++;
    clearTimeout(this.#idleTimer);
    try {
      await this.#closing;
      // A cap on the rate holds across workers because one of them at a time has the account.
      this.#wanted = Math.min(connections, maxBytesPerSecond ? connections : Math.max(this.#wanted, files));
      if (this.#granted < this.#wanted) await this.#claim();
      return this.#granted > 0 ? await work() : 'busy';
    } finally {
      if (--this.#users === 0) this.#idleTimer = setTimeout(() => this.close(), IDLE_MS).unref();
    }
  }

  /** Signs in ahead of the first file, so that this overlaps the read. A failure is met again by that file. */
  async warmUp(files: number): Promise<void> {
    await this.reserve(files, async () => {
      await this.use(async () => {});
      while (this.#canConnect()) this.#connect();
    }).catch(() => {});
  }

  /** Only within `reserve`. An `urgent` call, one that finishes a file, goes ahead of those that wait to begin one. */
  async use<T>(work: (session: FileSession) => Promise<T>, urgent = false): Promise<T> {
    const line = await new Promise<Line>((resolve, reject) => {
      this.#waiting[urgent ? 'unshift' : 'push']({ resolve, reject });
      this.#dispatch();
    });
    try {
      return await work(line.session);
    } catch (error) {
      if (kindOf(error) !== 'refused' && this.#lines.includes(line)) {
        await line.session.close();
        this.#lines = this.#lines.filter((other) => other !== line);
      }
      throw error;
    } finally {
      line.busy--;
      this.#dispatch();
    }
  }

  close(): Promise<void> {
    clearTimeout(this.#idleTimer);
    this.#closing ??= this.#release().finally(() => (this.#closing = undefined));
    return this.#closing;
  }

  async #release(): Promise<void> {
    this.#wanted = 0;
    await Promise.all(this.#connecting);
    await Promise.all(this.#lines.splice(0).map(({ session }) => session.close()));
    this.#tolerated = Infinity;
    // If this fails, the lease runs out by itself.
    if (this.#granted > 0) await this.#claim().catch(() => {});
    this.#granted = 0;
    this.#stopRenewing?.();
    this.#stopRenewing = undefined;
  }

  /** Sets this worker's share of the account to what it wants, or to what is free. */
  readonly #claim = coalesce(async () => {
    const { ledger, worker } = this.#context;
    const { account, filesInFlight } = await this.#destination();
    const key = `accounts/${createHash('sha256').update(account).digest('hex').slice(0, 24)}.json`;
    const holders = await ledger.update<Holders>(key, (current = {}) => {
      const others = Object.entries(current).filter(([id, lease]) => id !== this.#holder && isHeld(lease, worker));
      const free = this.#settings.connections - others.reduce((sum, [, { count }]) => sum + count, 0);
      const count = Math.min(this.#wanted, free);
      if (count <= 0 && !current[this.#holder]) return undefined;
      return Object.fromEntries(count > 0 ? [...others, [this.#holder, { ...newLease(worker), count }]] : others);
    });
    this.#perLine = filesInFlight;
    this.#granted = holders?.[this.#holder]?.count ?? 0;
    if (this.#granted > 0) this.#stopRenewing ??= keepRenewing(worker, this.#claim);
  });

  /** The first sign-in goes alone, so that a wrong password costs one try. */
  #canConnect(): boolean {
    const [open, opening] = [this.#lines.length, this.#connecting.size];
    return open === 0 ? opening === 0 : open + opening < Math.min(this.#granted, this.#wanted, this.#tolerated);
  }

  #dispatch(): void {
    const down = this.#down;
    if (down && this.#lines.length === 0 && down.until > this.#context.worker.now()) {
      for (const waiter of this.#waiting.splice(0)) waiter.reject(down.error);
    }
    while (this.#waiting.length > 0) {
      const line = this.#lines.reduce<Line | undefined>(
        (best, one) => (best && best.busy <= one.busy ? best : one),
        undefined,
      );
      if (line?.busy !== 0 && this.#canConnect()) this.#connect();
      // A file that waits a moment for a connection of its own is done sooner than one that shares.
      const mustWait =
        !line || line.busy >= this.#perLine || (line.busy > 0 && this.#waiting.length <= this.#connecting.size);
      if (mustWait) {
        if (!this.#canConnect() || this.#waiting.length <= this.#connecting.size) return;
        continue;
      }
      line.busy++;
      this.#waiting.shift()?.resolve(line);
    }
  }

  #connect(): void {
    const connecting = this.#destination()
      .then((destination) => destination.connect())
      .then(
        (session) => void this.#lines.push({ session, busy: 0 }),
        (error) => {
          if (this.#lines.length > 0) this.#tolerated = this.#lines.length;
          else this.#down = { error: new PartnerDown(error), until: this.#context.worker.now() + FAILURE_MEMORY_MS };
        },
      )
      .finally(() => {
        this.#connecting.delete(connecting);
        this.#dispatch();
      });
    this.#connecting.add(connecting);
  }
}
