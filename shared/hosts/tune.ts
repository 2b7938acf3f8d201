import { setFlagsFromString } from 'node:v8';

/**
 * For a process that is Ferry's own. Streaming makes many large buffers over a small heap, which starts V8's
 * incremental marking about ten times a second. Collecting only when memory calls for it saves a fifth of the CPU time.
 */
export function tuneProcess(): void {
  setFlagsFromString('--no-incremental-marking');
}
