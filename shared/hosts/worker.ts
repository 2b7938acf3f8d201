import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { setTimeout } from 'node:timers/promises';
import { codeOf } from '../errors.ts';
import type { Worker } from '../pipeline/worker.ts';

/** Tells a process from an earlier one with its id. Gives nothing for a process that has ended. */
function birthOf(pid: number): string | undefined {
  try {
    process.kill(pid, 0);
  } catch (error) {
    if (codeOf(error) === 'ESRCH') return undefined;
  }
  try {
    const [state, ...fields] = readFileSync(`/proc/${pid}/stat`, 'latin1')
      .replace(/^.*\) /s, '')
      .split(' ');
    return state === 'Z' ? undefined : fields[18];
  } catch {
    return '';
  }
}

/** This process as a worker. With a `deadline` it is a function, whose host name and process id say nothing. */
export function processWorker(signal: AbortSignal = new AbortController().signal, deadline?: number): Worker {
  const host = deadline === undefined ? hostname() : 'function';
  return {
    id: [host, process.pid, birthOf(process.pid), randomUUID().slice(0, 8)].join('/'),
    deadline,
    signal,
    now: Date.now,
    random: Math.random,
    sleep: (ms) => setTimeout(Math.max(0, ms), undefined, { signal }).catch(() => {}),
    isGone: (id) => {
      const [otherHost, pid, birth] = id.split('/');
      return deadline === undefined && otherHost === host && birthOf(Number(pid)) !== birth;
    },
  };
}
