// The plugin as this repository's serverless.yml loads it: built afresh, so that it is never stale.
// An installed Ferry has `ferry/serverless`.
const { rmSync } = require('node:fs');
const { join } = require('node:path');
const { buildSync } = require('esbuild');

const outfile = join(__dirname, `../.build/plugin-${process.pid}.mjs`);
const entryPoints = [join(__dirname, 'plugin.ts')];
buildSync({ entryPoints, outfile, bundle: true, packages: 'external', platform: 'node', format: 'esm' });
module.exports = require(outfile).default;
rmSync(outfile);
