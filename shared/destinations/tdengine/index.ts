import { FerryError } from '../../errors.ts';
import { Clock } from '../../formats/times.ts';
import { Client } from '../../tdengine/client.ts';
import type { RowDestination, RowOptions } from '../rows.ts';
import { TdengineSession } from './session.ts';
import type { TdengineSettings } from './settings.ts';

export function openTdengine(settings: TdengineSettings, { timezone }: RowOptions): RowDestination {
  return {
    account: new Client(settings).account,
    filesInFlight: 1,
    async connect() {
      const client = new Client({ ...settings, connections: 1 });
      try {
        if ((await client.version()) === 3) return new TdengineSession(client, settings, new Clock(timezone));
        throw new FerryError('refused', `${client.server} runs TDengine 2, which Ferry can only read.`, {
          next: 'Set destination.url to a TDengine 3 cluster.',
        });
      } catch (error) {
        client.close();
        throw error;
      }
    },
  };
}
