import { connectAsync } from 'mqtt';
import { expect, onTestFinished } from 'vitest';
import { type Broker, type MosquittoOptions, startMosquitto } from '../../servers/mosquitto.ts';
import { rowRig } from '../../suites/row-rig.ts';
import { window } from '../../support/output.ts';
import { uniqueName } from '../../support/temp.ts';

export async function ownBroker(options?: MosquittoOptions) {
  const broker = await startMosquitto(options);
  onTestFinished(() => broker.stop());
  return broker;
}

export function destinationOn({ url, username, password }: Broker, more = {}) {
  return { type: 'mqtt', url, username, password, topic: 'feed', ...more };
}

/** A subscriber whose session outlives a restart of the broker. */
export async function subscribe({ url, username, password }: Broker) {
  const session = { clientId: uniqueName(), clean: false, properties: { sessionExpiryInterval: 600 } };
  const client = await connectAsync(url, { username, password, protocolVersion: 5, reconnectPeriod: 50, ...session });
  onTestFinished(() => client.endAsync(true));
  const messages: { topic: string; text: string; id: unknown }[] = [];
  const end = uniqueName('end');
  let ends = 0;
  client.on('error', () => {});
  client.on('message', (topic, payload, { properties }) => {
    if (topic === end) ends++;
    else messages.push({ topic, text: payload.toString(), id: properties?.userProperties?.id });
  });
  await client.subscribeAsync('#', { qos: 1 });
  /** All that the broker has taken since the last call. */
  async function received() {
    const before = ends;
    await client.publishAsync(end, '', { qos: 1 });
    await expect.poll(() => ends, { timeout: 60_000, interval: 10 }).toBeGreaterThan(before);
    return messages.splice(0);
  }
  return { client, messages, received };
}

export function openSession(broker: Broker, settings = {}) {
  return rowRig(destinationOn(broker, settings), { fields: [], key: undefined, cursor: undefined, window });
}
