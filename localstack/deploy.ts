// Deploys the sample jobs to the containers of compose.yml: npm run deploy:localstack
import { emulator, exitWith, instructions, runServerless, STAGE } from './framework.ts';
import { putSecrets } from './provision.ts';
import { fillSampleIndex, readHostKey } from './sample.ts';

const partner = { username: 'sample-user', password: 'sample-password' };

async function main(): Promise<void> {
  await fillSampleIndex('http://127.0.0.1:9200');
  // The functions run in containers on the same network, and know the servers by name.
  const secrets = {
    'ferry/search-url': 'http://search:9200',
    'ferry/postgres-url': 'postgres://ferry:sample-password@postgres:5432/ferry?sslmode=disable',
    'ferry/sftp': { ...partner, host: 'partner-sftp', port: 22, hostKey: await readHostKey(2222) },
    'ferry/ftp': { ...partner, host: 'partner-ftp', port: 21 },
  };
  await putSecrets(secrets, emulator);
  await runServerless(['deploy', '--param', 'jobs=localstack/jobs']);
  console.log(
    instructions({}, [
      `npx serverless invoke --stage ${STAGE} -f plan -d '{"job":"trades"}'`,
      'docker compose -f localstack/compose.yml exec partner-sftp ls /home/sample-user/incoming',
    ]),
  );
}

await main().catch(exitWith);
