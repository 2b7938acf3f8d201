import { createRequire } from 'node:module';
import { basename, dirname, join } from 'node:path';
import { build, type Plugin } from 'esbuild';
import type { Step } from '../shared/aws/names.ts';
import { parseSecretId } from '../shared/aws/secret-id.ts';
import { MANIFEST } from '../shared/hosts/aws/deployment.ts';
import { branchesOf, choicesOf, jobForm } from '../shared/job/form.ts';
import type { Outline } from '../shared/job/outline.ts';
import type { Job } from '../shared/job/schema.ts';
import { type DeployedJob, packageJob, readsSource } from './jobs.ts';

/** A package's files by name. */
export type Bundle = Map<string, Uint8Array>;

const ferryRoot = dirname(createRequire(import.meta.url).resolve('ferry/package.json'));

/** The adapters' folders, by registry, that no job of this function uses. */
function unusedAdapters(step: Step, outlines: Outline[]): Record<string, string[]> {
  const unused = (section: string, used: string[]): string[] =>
    branchesOf(jobForm().properties?.[section] ?? {})
      .flatMap(({ properties }) => choicesOf(properties?.type).map(String))
      // `ftps` is in the folder `ftp`.
      .filter((type) => !used.some((one) => one.startsWith(type)));
  return {
    sources: unused(
      'source',
      outlines.flatMap((outline) => (readsSource(step, outline) ? [outline.sourceType] : [])),
    ),
    destinations: unused(
      'destination',
      step === 'upload' ? outlines.map(({ destinationType }) => destinationType) : [],
    ),
  };
}

/** Libraries that load on demand, and whether any job will make that demand. */
function optionalImports(step: Step, outlines: Outline[]): Record<string, boolean> {
  const secrets = outlines.flatMap(({ references }) => references.filter(({ kind }) => kind === 'secret'));
  const services = secrets.map(({ name }) => parseSecretId(name).service);
  const some = (asks: (settings: Partial<Job>) => unknown): boolean => outlines.some(({ settings }) => asks(settings));
  return {
    '@aws-sdk/client-secrets-manager': services.includes('secretsmanager'),
    '@aws-sdk/client-ssm': services.includes('ssm'),
    '../formats/index.ts': outlines.some((outline) => readsSource(step, outline)),
    './pgp.ts': some(({ files }) => files?.pgp),
    './parquet.ts': some(({ files }) => /parquet|\$\{/i.test(files?.format ?? '')),
    './postgres-lookup.ts': some(({ databases }) => databases),
    'iconv-lite': some(({ files, destination }) =>
      step === 'upload' ? destination && 'controlEncoding' in destination : files?.encoding,
    ),
    socks: some(({ destination }) => destination && 'proxy' in destination),
    dotenv: false,
    esbuild: false,
  };
}

function leaveOutUnused(step: Step, outlines: Outline[]): Plugin {
  const [adapters, optional] = [unusedAdapters(step, outlines), optionalImports(step, outlines)];
  const isUnused = (path: string, importer: string): boolean => {
    if (basename(importer) !== 'registry.ts') return optional[path] === false;
    return adapters[basename(dirname(importer))]?.includes(path.split('/')[1] ?? '') ?? false;
  };
  return {
    name: 'leave-out-unused',
    setup({ onResolve, onLoad }) {
      onResolve({ filter: /./, namespace: 'file' }, ({ kind, path, importer }) =>
        kind === 'dynamic-import' && isUnused(path, importer) ? { path, namespace: 'unused' } : undefined,
      );
      onLoad({ filter: /./, namespace: 'unused' }, ({ path }) => ({
        contents: `throw new Error(${JSON.stringify(`${path} is not in the package of the ${step} function.`)})`,
      }));
    },
  };
}

/** One function's code, jobs, hooks and the files that its jobs name. It needs no node_modules. */
export async function bundleFunction(step: Step, jobs: DeployedJob[]): Promise<Bundle> {
  const outlines = jobs.map(({ forStep }) => forStep[step].outline);
  const { outputFiles } = await build({
    absWorkingDir: ferryRoot,
    entryPoints: { index: join(ferryRoot, 'functions', `${step}.ts`) },
    outdir: 'out',
    write: false,
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    target: 'node20.19',
    // The SDK's ES modules shed the commands that Ferry never sends.
    mainFields: ['module', 'main'],
    minifyWhitespace: true,
    minifySyntax: true,
    lineLimit: 160,
    external: ['*/sshcrypto.node', 'cpu-features', 'pg-native', 'apache-arrow'],
    banner: {
      js: "import{createRequire as __createRequire}from'node:module';const require=__createRequire(import.meta.url),__dirname=import.meta.dirname;",
    },
    plugins: [leaveOutUnused(step, outlines)],
    logLevel: 'error',
  });
  const packaged = await Promise.all(jobs.map((job) => packageJob(job, step)));
  return new Map<string, Uint8Array>([
    ['package.json', Buffer.from('{"type":"module"}\n')],
    [MANIFEST, Buffer.from(JSON.stringify(packaged.map(({ job }) => job)))],
    ...packaged.flatMap(({ files }) => files),
    ...outputFiles.map(({ path, contents }): [string, Uint8Array] => [basename(path), contents]),
  ]);
}
