import { type Reference, replaceReferences } from '../shared/job/references.ts';
import { type JobFile, type Scalar, scalarsOf } from '../shared/job/tree.ts';

const ESCAPE = '$${';

export const spell = ({ kind, name, key }: Reference): string =>
  `\${${kind}:${name}${key === undefined ? '' : `#${key}`}}`;

/** The result is again text for a job file, so what was escaped stays escaped. */
export function rewriteReferences(
  scalar: Scalar,
  directory: string,
  rewrite: (reference: Reference) => string,
): string {
  return scalar.text
    .split(ESCAPE)
    .map((text) => replaceReferences({ ...scalar, text }, directory, rewrite))
    .join(ESCAPE);
}

/** A copy of the job file with each scalar changed. */
export function editScalars(file: JobFile, edit: (scalar: Scalar) => Partial<Scalar>): JobFile {
  const copy = structuredClone(file);
  for (const [scalar] of scalarsOf(copy.tree)) Object.assign(scalar, edit(scalar));
  return copy;
}
