// Keeps the shared servers running between test runs: npm run servers
import { sharedVariables, startShared } from './shared.ts';

const stop = await startShared();
for (const variable of sharedVariables) console.log(`export ${variable}=${process.env[variable]}`);
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, stop);
