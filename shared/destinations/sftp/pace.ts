const CAUTION_MS = 15 * 60_000;
const WRITES_AS_PROOF = 16;
const AFTER_A_DROP = 8192;
export const SMALLEST_WRITE = 1024;

/** What a destination's connections have learnt about a server that cannot take many large writes at once. */
export class Pace {
  #bytes = Number.POSITIVE_INFINITY;
  #until = 0;
  #proven = false;

  /** While set, writes go one at a time and are at most this large. It lapses, as the cause may have been another. */
  get careful(): number | undefined {
    return performance.now() < this.#until ? this.#bytes : undefined;
  }

  slowTo(bytes: number): void {
    if (bytes >= (this.careful ?? Number.POSITIVE_INFINITY)) return;
    this.#bytes = bytes;
    this.#until = performance.now() + CAUTION_MS;
  }

  /** One connection has had this many full-sized writes accepted. */
  accepted(writes: number): void {
    if (writes >= WRITES_AS_PROOF && this.careful === undefined) this.#proven = true;
  }

  /** Some servers hang up, or just hang, instead of refusing. A server that has coped before is not suspected. */
  dropped(writes: number): void {
    if (this.#proven || writes >= WRITES_AS_PROOF) return;
    this.slowTo(
      this.careful === undefined ? AFTER_A_DROP : Math.max(SMALLEST_WRITE, Math.min(AFTER_A_DROP, this.careful >> 1)),
    );
  }
}
