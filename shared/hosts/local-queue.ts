import pLimit, { type LimitFunction } from 'p-limit';
import type { Queue, Task } from '../pipeline/tasks.ts';

/** Uploads mostly wait for the shared connections; this only bounds how many delivery records are in memory. */
const UPLOADS = 16;

/** Runs tasks in this process. A delayed task is not kept: `wakeAt` says when the next run is worth making. */
export class LocalQueue implements Queue {
  readonly announcesCommits = false;
  wakeAt: number | undefined;
  readonly #run: (task: Task) => Promise<void>;
  readonly #limits: Record<Task['type'], LimitFunction>;
  /** The latest task under each name, and whether it has begun. */
  readonly #latest = new Map<string, { done: Promise<void>; begun: boolean }>();

  /** `run` must not throw. */
  constructor(slices: number, run: (task: Task) => Promise<void>) {
    this.#run = run;
    this.#limits = { plan: pLimit(1), slice: pLimit(slices), upload: pLimit(UPLOADS) };
  }

  async send(tasks: Task[], delayMs = 0): Promise<void> {
    if (delayMs > 0) this.wake(Date.now() + delayMs);
    else for (const task of tasks) this.#add(task);
  }

  wake(at: number): void {
    this.wakeAt = Math.min(this.wakeAt ?? at, at);
  }

  async drained(): Promise<void> {
    while (this.#latest.size > 0) await Promise.all([...this.#latest.values()].map(({ done }) => done));
  }

  /** Tasks for one slice never overlap, and one that is still waiting stands for its doubles. */
  #add(task: Task): void {
    const name = task.type === 'plan' ? JSON.stringify(task) : `${task.type}/${task.window}/${task.slice}`;
    const earlier = this.#latest.get(name);
    if (earlier && !earlier.begun) return;
    const begin = (): Promise<void> => {
      entry.begun = true;
      return this.#run(task);
    };
    const done = (earlier?.done ?? Promise.resolve())
      .then(() => this.#limits[task.type](begin))
      .then(() => void (this.#latest.get(name) === entry && this.#latest.delete(name)));
    const entry = { done, begun: false };
    this.#latest.set(name, entry);
  }
}
