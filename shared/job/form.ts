import { z } from 'zod';
import { jobSchema } from './schema.ts';

/** What a key takes: the part of JSON Schema that the job's schema turns into. */
export interface Form {
  type?: string | string[];
  /** Set by `values.ts`. */
  kind?: string;
  description?: string;
  default?: unknown;
  const?: unknown;
  enum?: unknown[];
  minimum?: number;
  maximum?: number;
  properties?: Record<string, Form>;
  required?: string[];
  additionalProperties?: Form | boolean;
  items?: Form;
  anyOf?: Form[];
  oneOf?: Form[];
}

let form: Form | undefined;

export function jobForm(): Form {
  form ??= z.toJSONSchema(jobSchema, { io: 'input', unrepresentable: 'any', target: 'draft-7' }) as Form;
  return form;
}

/** The alternatives of a form, each with one type. */
export function branchesOf(form: Form): Form[] {
  const alternatives = form.anyOf ?? form.oneOf;
  if (alternatives) return alternatives.flatMap(branchesOf);
  return Array.isArray(form.type) ? form.type.map((type) => ({ ...form, type })) : [form];
}

/** The fixed words or numbers that a form takes. */
export function choicesOf(form: Form | undefined): unknown[] {
  return branchesOf(form ?? {}).flatMap((branch) => branch.enum ?? (branch.const === undefined ? [] : [branch.const]));
}
