import { delimiter, join } from 'node:path';
import { condaEnvironment, debianProgram, unpackDebian } from '../../servers/install.ts';
import { addByAddress } from '../../servers/moto.ts';
import { run } from '../../support/run.ts';

const VERSION = '1.47.1';
const PURE = 'python=3.13 boto3 jsonpatch networkx pyyaml sympy typing_extensions'.split(' ');
const COMPILED = ['regex', 'pydantic', 'jsonschema', 'attr', 'pyrsistent'].map((name) => `python3-${name}`);

/** Gives what cfn-lint finds in a template. It holds CloudFormation's published schemas, and calls nothing. */
export async function lintTemplate(file, ignored) {
  // On Arm, conda-forge has its compiled dependencies for no one version of Python, so Debian gives those and Python.
  const [prefix, debian, python] = await Promise.all([
    condaEnvironment(`cfn-lint-${VERSION}`, PURE, async (made) => {
      for (const spec of ['aws-sam-translator=1.106.0', `cfn-lint=${VERSION}`]) await addByAddress(made, spec);
    }),
    unpackDebian(COMPILED),
    debianProgram('python3.11', ['python3.11']),
  ]);
  const PYTHONPATH = [join(debian, 'usr/lib/python3/dist-packages'), join(prefix, 'lib/python3.13/site-packages')].join(
    delimiter,
  );
  const args = [
    '-W',
    'ignore',
    '-c',
    'from cfnlint.runner import main; main()',
    '--ignore-checks',
    ...ignored,
    '--template',
    file,
  ];
  return run(python.path, args, {
    env: { ...process.env, ...python.env, PYTHONPATH, AWS_EC2_METADATA_DISABLED: 'true' },
  }).catch(({ stdout, stderr, message }) => stdout + stderr || message);
}
