import { choicesOf, type Form, jobForm } from './form.ts';

const REFERENCE = { type: 'string', pattern: '\\$\\{(env|file|secret):' };

/** Any key may be emptied with `~`, or hold a reference. */
function keyOf(form: Form, depth: number): object {
  return { description: form.description, anyOf: [loosen(form, depth), { type: 'null' }, REFERENCE] };
}

/** An editor sees YAML's types, and one file alone. It must not flag what the loader takes. */
function loosen(form: Form, depth: number): object {
  const { type, properties, required, additionalProperties: other, items, anyOf, oneOf } = form;
  const isText = type === 'string' && choicesOf(form).length === 0;
  return {
    ...form,
    kind: undefined,
    // JSON Schema has no flags for a pattern, such as the one that ignores case.
    pattern: undefined,
    type: isText ? ['string', 'number', 'boolean'] : type,
    oneOf: undefined,
    anyOf: (anyOf ?? oneOf)?.map((one) => loosen(one, depth)),
    items: items && loosen(items, depth + 1),
    properties:
      properties && Object.fromEntries(Object.entries(properties).map(([key, one]) => [key, keyOf(one, depth + 1)])),
    // The keys of a section may come from a file that this one extends.
    required: depth > 1 ? required : undefined,
    additionalProperties: typeof other === 'object' ? loosen(other, depth + 1) : other,
  };
}

/** The JSON Schema of a job file, for completion and hints in editors. */
export function editorSchema(): object {
  return { title: 'Ferry job', ...loosen(jobForm(), 0) };
}
