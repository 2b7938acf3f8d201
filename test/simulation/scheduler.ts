import { setImmediate } from 'node:timers/promises';

export function seededRandom(seed: number) {
  let state = Math.imul(seed, 0x9e3779b9);
  return () => {
    state = (state + 0x6d2b79f5) | 0;
    const mixed = Math.imul(state ^ (state >>> 16), 0x21f0aaad);
    const again = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97);
    return ((again ^ (again >>> 15)) >>> 0) / 2 ** 32;
  };
}

export interface Actor {
  id: string;
  dead: boolean;
  frozenUntil: number;
}

/** A virtual clock, and the one place where the seed decides which waiting call goes next. */
export class Scheduler {
  now = Date.UTC(2026, 0, 1);
  random: () => number;
  /** Called before each step with its actor, which it may kill or freeze. */
  interfere = (_actor: Actor, _label: string) => {};
  trace: string[] = [];
  #waiting: { actor: Actor; at: number; label: string; resume: () => void }[] = [];

  constructor(seed: number) {
    this.random = seededRandom(seed);
  }

  chance(probability: number) {
    return this.random() < probability;
  }

  pick<T>(items: readonly T[]): T {
    return items[Math.floor(this.random() * items.length)];
  }

  /** A dead actor never gets past this. */
  pause(actor: Actor, label: string, ms = 0) {
    return new Promise<void>((resume) => this.#waiting.push({ actor, at: this.now + ms, label, resume }));
  }

  /** Lets one call go on. Returns false if none can before `until`, and moves the clock there. */
  async step(until: number) {
    this.#waiting = this.#waiting.filter(({ actor }) => !actor.dead);
    const dueAt = ({ actor, at }) => Math.max(at, actor.frozenUntil);
    const first = Math.min(...this.#waiting.map(dueAt));
    this.now = Math.max(this.now, Math.min(first, until));
    if (first > until) return false;
    const next = this.pick(this.#waiting.filter((call) => dueAt(call) <= this.now));
    this.interfere(next.actor, next.label);
    if (next.actor.dead || next.actor.frozenUntil > this.now) return true;
    this.#waiting.splice(this.#waiting.indexOf(next), 1);
    this.trace.push(`${this.now} ${next.actor.id} ${next.label}`);
    this.now += 2;
    next.resume();
    await setImmediate();
    return true;
  }
}
