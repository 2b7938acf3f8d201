/** The process or invocation that runs a task. Tests replace its clock and its chance. */
export interface Worker {
  /** Names this worker in leases. */
  id: string;
  /** When the host will end this worker, in epoch milliseconds. Its leases end then too. */
  deadline?: number | undefined;
  /** Asks the worker to stop soon and leave the rest to the next one. */
  signal: AbortSignal;
  now(): number;
  /** Ends early, with no error, when `signal` aborts. */
  sleep(ms: number): Promise<void>;
  random(): number;
  /** Whether another worker is known to be dead, so that its lease need not be waited for. */
  isGone(id: string): boolean;
}

/** 60 bits of chance, in letters and digits. */
export function uniqueId(worker: Worker): string {
  const part = (): string =>
    Math.floor(worker.random() * 2 ** 30)
      .toString(32)
      .padStart(6, '0');
  return part() + part();
}
