import { setFlagsFromString } from 'node:v8';
import { Settings } from 'luxon';

/** For a process that is Ferry's own. */
export function tuneProcess(): void {
  const major = Number.parseInt(process.versions.node, 10);
  // Streaming makes many large buffers over a small heap, which would start a marking of the heap about ten times a
  // second. To collect only when memory calls for it saves a fifth of the CPU time.
  setFlagsFromString('--no-incremental-marking');
  // The heap is too small to share out, and with busy cores each collection would wait for its helpers.
  setFlagsFromString('--no-parallel-scavenge');
  // Node 20 has no middle tier of compiler, and spends longer on lukewarm stream code than it saves.
  if (major === 20) setFlagsFromString('--interrupt-budget=1000000');
  // Node 24 lets the young generation grow so large that dead buffers pile up in it, and each pile costs a full collection.
  if (major >= 24) setFlagsFromString('--semi-space-growth-factor=1 --minor-gc-task-trigger=15');
  // Each saves tens of milliseconds a run: luxon would ask Intl for the locale, and pg on Node 20 would load fetch to
  // learn which runtime this is.
  Settings.defaultLocale = 'en-US';
  (globalThis as { navigator?: object }).navigator ??= { userAgent: 'Node.js' };
}
