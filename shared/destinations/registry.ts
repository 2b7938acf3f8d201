import { z } from 'zod';
import { path } from '../job/values.ts';
import type { FileDestination } from './destination.ts';
import { elasticsearchNeeds, elasticsearchSettings } from './elasticsearch/settings.ts';
import { ftpSettings, ftpsSettings } from './ftp/settings.ts';
import { hdfsSettings } from './hdfs/settings.ts';
import { mqttNeeds, mqttSettings } from './mqtt/settings.ts';
import { mysqlNeeds, mysqlSettings } from './mysql/settings.ts';
import { postgresNeeds, postgresSettings } from './postgres/settings.ts';
import type { RowDestination, RowNeeds, RowOptions } from './rows.ts';
import { s3Settings } from './s3/settings.ts';
import { commonDestinationKeys } from './settings.ts';
import { sftpSettings } from './sftp/settings.ts';
import { tdengineNeeds, tdengineSettings } from './tdengine/settings.ts';

const fileDestinations = [
  sftpSettings,
  ftpSettings,
  ftpsSettings,
  s3Settings,
  hdfsSettings,
  z.strictObject({
    type: z.literal('directory'),
    path: path().describe('The folder for the files, created if missing.'),
    ...commonDestinationKeys,
  }),
] as const;

export const destinationSettings = z.discriminatedUnion('type', [
  ...fileDestinations,
  postgresSettings,
  mysqlSettings,
  elasticsearchSettings,
  mqttSettings,
  tdengineSettings,
]);
export type DestinationSettings = z.output<typeof destinationSettings>;
export type FileDestinationSettings = z.output<(typeof fileDestinations)[number]>;

/** The settings of a destination that takes files, or nothing. */
export function fileSettings(settings: DestinationSettings): FileDestinationSettings | undefined {
  return 'publish' in settings ? settings : undefined;
}

/** What a destination that takes rows needs of the pipeline, or nothing. */
export function rowNeeds(settings: DestinationSettings): RowNeeds | undefined {
  switch (settings.type) {
    case 'postgres':
      return postgresNeeds(settings);
    case 'mysql':
      return mysqlNeeds(settings);
    case 'elasticsearch':
      return elasticsearchNeeds(settings);
    case 'mqtt':
      return mqttNeeds(settings);
    case 'tdengine':
      return tdengineNeeds(settings);
    default:
      return undefined;
  }
}

export async function openRowDestination(settings: DestinationSettings, options: RowOptions): Promise<RowDestination> {
  switch (settings.type) {
    case 'postgres':
      return (await import('./postgres/index.ts')).openPostgres(settings, options);
    case 'mysql':
      return (await import('./mysql/index.ts')).openMysql(settings, options);
    case 'elasticsearch':
      return (await import('./elasticsearch/index.ts')).openElasticsearch(settings, options);
    case 'mqtt':
      return (await import('./mqtt/index.ts')).openMqtt(settings, options);
    case 'tdengine':
      return (await import('./tdengine/index.ts')).openTdengine(settings, options);
    default:
      throw new Error(`A ${settings.type} destination takes files.`);
  }
}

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
    case 'hdfs':
      return (await import('./hdfs/index.ts')).openHdfs(settings);
    case 'directory':
      return (await import('./directory/index.ts')).openDirectory(settings);
    default:
      throw new Error('This destination takes rows.');
  }
}
