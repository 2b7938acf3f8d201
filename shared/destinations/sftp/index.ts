import type { FileDestination } from '../destination.ts';
import { accountOf } from '../network.ts';
import { Channel } from './channel.ts';
import { Connector } from './connect.ts';
import { Pace } from './pace.ts';
import { SftpSession } from './session.ts';
import type { SftpSettings } from './settings.ts';

export function openSftp(settings: SftpSettings): FileDestination {
  const account = accountOf('sftp', settings, settings.port);
  const connector = new Connector(settings, account);
  const pace = new Pace();
  return {
    account,
    filesInFlight: 64,
    connect: async (onWelcome) =>
      new SftpSession(new Channel(await connector.connect(onWelcome), account), settings.directory, pace),
  };
}
