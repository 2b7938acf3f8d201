import { stalled } from './network.ts';

const CLOSED = new Error('the connection was closed');

/** The life of one connection: whatever waits for the server fails together when it breaks or goes silent. */
export class Link {
  readonly #waiting = new Set<(error: Error) => void>();
  readonly #timer: NodeJS.Timeout;
  readonly #tearDown: () => void;
  #silent = false;
  #broken: Error | undefined;

  constructor(stallTimeout: number, tearDown: () => void) {
    this.#tearDown = tearDown;
    this.#timer = setTimeout(() => {
      this.#silent = true;
      // If this process was the busy one, the answer is already in the socket: read it before judging.
      setImmediate(() => this.#silent && this.busy && this.break(stalled(stallTimeout)));
    }, stallTimeout).unref();
  }

  get busy(): boolean {
    return this.#waiting.size > 0;
  }

  get broken(): Error | undefined {
    return this.#broken;
  }

  /** Broken, and not by `close`. */
  get dropped(): boolean {
    return this.#broken !== undefined && this.#broken !== CLOSED;
  }

  /** Waits for the server. Only such waits count towards a stall, so a slow source of bytes is never one. */
  wait<T>(start: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#broken) throw this.#broken;
      if (!this.busy) this.progress();
      const answer = start();
      this.#waiting.add(reject);
      const settle =
        <V>(deliver: (value: V) => void) =>
        (value: V): void => {
          this.#waiting.delete(reject);
          this.progress();
          deliver(value);
        };
      answer.then(settle(resolve), settle(reject));
    });
  }

  progress(): void {
    this.#silent = false;
    if (!this.#broken) this.#timer.refresh();
  }

  close(): void {
    this.break(CLOSED);
  }

  break(reason: Error): void {
    if (this.#broken) return;
    this.#broken = reason;
    clearTimeout(this.#timer);
    for (const reject of this.#waiting) reject(reason);
    this.#waiting.clear();
    this.#tearDown();
  }
}
