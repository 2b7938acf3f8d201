import { choicesOf, type Form, jobForm } from './form.ts';

const REFERENCE = { type: 'string', pattern: '\\$\\{(env|file|secret):' };

/** An editor sees YAML's types, and one file alone. It must not flag what the loader takes. */
function loosen(form: Form, depth: number): object {
  const { kind: _, properties, required, additionalProperties, items, anyOf, oneOf, ...rest } = form;
  const alternatives = anyOf ?? oneOf;
  const loose = {
    ...rest,
    ...(alternatives && { anyOf: alternatives.map((one) => loosen(one, depth)) }),
    ...(items && { items: loosen(items, depth + 1) }),
    ...(properties && {
      properties: Object.fromEntries(Object.entries(properties).map(([key, one]) => [key, loosen(one, depth + 1)])),
    }),
    // The keys of a section may come from a file that this one extends.
    ...(depth > 1 && required && { required }),
    additionalProperties:
      typeof additionalProperties === 'object' ? loosen(additionalProperties, depth + 1) : additionalProperties,
  };
  const isChoice = !alternatives && choicesOf(form).length > 0;
  if (form.type === 'string' && !isChoice) return { ...loose, type: ['string', 'number', 'boolean'] };
  if (!form.enum && form.type !== 'integer' && form.type !== 'boolean') return loose;
  return { description: form.description, anyOf: [loose, REFERENCE] };
}

/** The JSON Schema of a job file, for completion and hints in editors. */
export function editorSchema(): object {
  return { title: 'Ferry job', ...loosen(jobForm(), 0) };
}
