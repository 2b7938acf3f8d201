import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { stringify } from 'yaml';
import { repository } from '../../support/ferry.ts';
import { run } from '../../support/run.ts';

/** Packaging calls nothing, so its endpoint is a closed port. */
const NO_AWS = {
  AWS_ENDPOINT_URL: 'http://127.0.0.1:1',
  AWS_ACCESS_KEY_ID: 'test',
  AWS_SECRET_ACCESS_KEY: 'test',
  AWS_EC2_METADATA_DISABLED: 'true',
};

/** A user's folder, with Ferry as a package and no more in serverless.yml than `ferry init --aws` writes. */
export function writeProject(
  folder: string,
  files: Record<string, unknown>,
  { provider, ferry }: { provider?: object; ferry?: object } = {},
): void {
  const service = {
    service: 'ferry',
    frameworkVersion: '4',
    provider: { name: 'aws', region: 'us-east-1', ...provider },
    plugins: ['ferry/serverless'],
    custom: { ferry: { jobs: 'jobs', ...ferry } },
  };
  mkdirSync(join(folder, 'node_modules'), { recursive: true });
  symlinkSync(repository, join(folder, 'node_modules/ferry'));
  for (const [name, content] of Object.entries({ 'serverless.yml': service, ...files })) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), typeof content === 'string' ? content : stringify(content));
  }
}

/** Gives what the framework printed. A failure carries it as its message. */
export function serverless(cwd: string, args: string[], env: Record<string, string> = {}): Promise<string> {
  const script = join(repository, 'node_modules/serverless/bin/serverless.js');
  return run(process.execPath, [script, ...args], {
    cwd,
    env: { PATH: process.env.PATH, HOME: cwd, NO_COLOR: '1', ...NO_AWS, ...env },
  }).catch(({ stdout, stderr }) => Promise.reject(new Error(stdout + stderr)));
}
