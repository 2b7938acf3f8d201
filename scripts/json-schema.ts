import { writeFileSync } from 'node:fs';
import { editorSchema } from '../shared/job/editor-schema.ts';

writeFileSync(process.argv[2] as string, `${JSON.stringify(editorSchema(), undefined, 2)}\n`);
