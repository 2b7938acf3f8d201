import { z } from 'zod';
import { path } from '../job/values.ts';
import type { FileDestination } from './destination.ts';
import { ftpSettings, ftpsSettings } from './ftp/settings.ts';
import { s3Settings } from './s3/settings.ts';
import { commonDestinationKeys } from './settings.ts';
import { sftpSettings } from './sftp/settings.ts';

export const destinationSettings = z.discriminatedUnion('type', [
  sftpSettings,
  ftpSettings,
  ftpsSettings,
  s3Settings,
  z.strictObject({
    type: z.literal('directory'),
    path: path().describe('The folder for the files, created if missing.'),
    ...commonDestinationKeys,
  }),
]);
export type DestinationSettings = z.output<typeof destinationSettings>;

/** An adapter and its driver load only when a job uses them. */
export async function openDestination(settings: DestinationSettings): Promise<FileDestination> {
  switch (settings.type) {
    case 'sftp':
      return (await import('./sftp/index.ts')).openSftp(settings);
    case 'ftp':
    case 'ftps':
      return (await import('./ftp/index.ts')).openFtp(settings);
    case 's3':
      return (await import('./s3/index.ts')).openS3(settings);
    case 'directory':
      return (await import('./directory/index.ts')).openDirectory(settings);
  }
}
