// The latency proxy as a process of its own, so that nothing else on the harness's event loop adds to the delay.
import { startProxy } from '../test/support/proxy.ts';

const { port, ...options } = JSON.parse(process.argv[2] as string);
process.send?.((await startProxy({ port }, options)).port);
process.on('disconnect', () => process.exit());
