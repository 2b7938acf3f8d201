import { join } from 'node:path';
import { condaEnvironment, unpackDebian } from '../../servers/install.ts';
import { addWithoutDependencies } from '../../servers/moto.ts';
import { run } from '../../support/run.ts';

const VERSION = '1.47.1';
const NEEDS = 'python=3.14 boto3 jsonpatch networkx pydantic pyyaml regex sympy typing_extensions'.split(' ');

/** Gives what cfn-lint finds in a template. It holds CloudFormation's published schemas, and calls nothing. */
export async function lintTemplate(file, ignored) {
  // On Arm, conda-forge has regex and jsonschema for no one version of Python, so Debian gives the latter.
  const [prefix, debian] = await Promise.all([
    condaEnvironment(`cfn-lint-${VERSION}`, NEEDS, async (made) => {
      for (const spec of ['aws-sam-translator=1.106.0', `cfn-lint=${VERSION}`])
        await addWithoutDependencies(made, spec);
    }),
    unpackDebian(['python3-jsonschema', 'python3-attr', 'python3-pyrsistent']),
  ]);
  const main = `import sys; sys.path.append(sys.argv.pop(1)); from cfnlint.runner import main; main()`;
  const args = [
    '-c',
    main,
    join(debian, 'usr/lib/python3/dist-packages'),
    '--ignore-checks',
    ...ignored,
    '--template',
    file,
  ];
  const env = { AWS_EC2_METADATA_DISABLED: 'true', PYTHONWARNINGS: 'ignore' };
  return run(join(prefix, 'bin/python'), args, { env }).catch(
    ({ stdout, stderr, message }) => stdout + stderr || message,
  );
}
