import { z } from 'zod';
import { secret, text, url } from '../../job/values.ts';
import { commonDestinationKeys, stallTimeoutKey } from '../settings.ts';

export const s3Settings = z
  .strictObject({
    type: z.literal('s3'),
    url: text()
      .regex(/^s3:\/\/[\w.-]{3,255}(\/|$)/i, 'must look like s3://BUCKET or s3://BUCKET/PREFIX')
      .describe('The bucket and folder, as `s3://bucket/prefix`.'),
    region: text().optional().describe("The bucket's region. Default: the one in the environment."),
    endpoint: url().optional().describe('The address of an S3-compatible service.'),
    accessKeyId: text().optional().describe("The partner's key. Default: the credentials in the environment."),
    secretAccessKey: secret().optional().describe('The secret of `accessKeyId`.'),
    ...stallTimeoutKey,
    ...commonDestinationKeys,
  })
  .refine(({ accessKeyId, secretAccessKey }) => (accessKeyId === undefined) === (secretAccessKey === undefined), {
    path: ['secretAccessKey'],
    message: 'give accessKeyId and secretAccessKey together',
  });
export type S3Settings = z.output<typeof s3Settings>;
