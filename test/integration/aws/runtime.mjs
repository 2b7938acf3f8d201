// Stands in for Lambda's runtime: loads the package in the current folder and runs one event at a time.
import { randomUUID } from 'node:crypto';
import { pathToFileURL } from 'node:url';

let clockOffsetMs = 0;
const RealDate = Date;
globalThis.Date = new Proxy(RealDate, {
  construct: (_, args) => (args.length > 0 ? new RealDate(...args) : new RealDate(Date.now())),
  get: (_, key) => (key === 'now' ? () => RealDate.now() + clockOffsetMs : RealDate[key]),
});

/** Lets a hook use up its invocation's time at no cost. */
globalThis.skipAhead = (ms) => {
  clockOffsetMs += ms;
};

const [module, exported] = process.env._HANDLER.split('.');
const started = performance.now();
const handler = (await import(pathToFileURL(`${module}.js`)))[exported];
const loadMs = performance.now() - started;

process.on('disconnect', () => process.exit());
process.on('message', async ({ event, timeoutMs, offsetMs }) => {
  clockOffsetMs = offsetMs;
  const deadline = Date.now() + timeoutMs;
  const context = {
    awsRequestId: randomUUID(),
    functionName: process.env.AWS_LAMBDA_FUNCTION_NAME,
    getRemainingTimeInMillis: () => deadline - Date.now(),
  };
  const outcome = await handler(event, context).then(
    (result) => ({ result }),
    ({ name, message }) => ({ error: { name, message } }),
  );
  const { userCPUTime, systemCPUTime, maxRSS } = process.resourceUsage();
  const usage = { loadMs, cpuSeconds: (userCPUTime + systemCPUTime) / 1e6, peakBytes: maxRSS * 1024 };
  // The log of an invocation is complete before its result is seen.
  process.stdout.write('', () => process.send({ ...outcome, usage }));
});
