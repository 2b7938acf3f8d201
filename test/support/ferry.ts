import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const repository = fileURLToPath(new URL('../..', import.meta.url));
export const ferryScript = join(repository, 'dist/ferry.js');

export interface FerryOptions {
  /** Where relative paths and the default `.ferry` start. */
  cwd?: string;
  /** Added to this process's environment. */
  env?: Record<string, string | undefined>;
  /** Its standard input. */
  input?: string;
}

export interface FerryResult {
  code: number | null;
  signal: NodeJS.Signals | null;
  stdout: string;
  stderr: string;
}

export interface RunningFerry extends Promise<FerryResult> {
  child: ChildProcess;
  /** What it has printed so far. */
  output: { stdout: string; stderr: string };
}

/** Runs the built command line. Await it for the result, whatever the exit code, or signal its `child` meanwhile. */
export function ferry(args: string[], { cwd = tmpdir(), env, input }: FerryOptions = {}): RunningFerry {
  if (process.env.FERRY_TEST_BUILD_ERROR) throw new Error(`The build failed: ${process.env.FERRY_TEST_BUILD_ERROR}`);
  // With --pdeathsig, a `ferry serve` that a failed test leaves behind ends with the test process.
  const child = spawn('setpriv', ['--pdeathsig', 'KILL', process.execPath, ferryScript, ...args], {
    cwd,
    env: { ...process.env, AWS_EC2_METADATA_DISABLED: 'true', ...env },
  });
  const output = { stdout: '', stderr: '' };
  for (const stream of ['stdout', 'stderr'] as const) {
    child[stream].setEncoding('utf8').on('data', (text) => {
      output[stream] += text;
    });
  }
  child.stdin.on('error', () => {}).end(input);
  const result = once(child, 'close').then(([code, signal]) => ({ code, signal, ...output }));
  return Object.assign(result, { child, output });
}
