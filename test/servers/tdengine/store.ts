import { fail, type Tokens } from './tokens.ts';
import type { Column, Value } from './values.ts';

/** A super table, or a plain table, which has no tags and is its own only child. */
export interface Family {
  name: string;
  columns: Column[];
  tags: Column[];
  children: Map<string, Child>;
}

export interface Child {
  name: string;
  family: Family;
  tags: Value[];
  /** By primary key. A row is replaced, never changed, so that a query keeps what it saw. */
  rows: Map<string, Value[]>;
}

export interface Database {
  name: string;
  precision: string;
  places: number;
  keepDays: number;
  families: Map<string, Family>;
  children: Map<string, Child>;
}

export type Cluster = Map<string, Database>;

export interface Result {
  columns: Column[];
  rows: Value[][];
  places: number;
}

export const textColumn = (name: string): Column => ({ name, type: 'VARCHAR', length: 192 });
export const numberColumn = (name: string): Column => ({ name, type: 'BIGINT', length: 8 });

export function affected(count: number): Result {
  return { columns: [{ name: 'affected_rows', type: 'INT', length: 4 }], rows: [[BigInt(count)]], places: 3 };
}

export function databaseNamed(cluster: Cluster, name: string): Database {
  return cluster.get(name) ?? fail(0x0388, 'Database not exist');
}

/** The interface has no current database, so every table's name has two parts. */
export function tableName(tokens: Tokens, cluster: Cluster): [Database, string] {
  const database = tokens.name(192);
  if (!tokens.accept('.')) fail(0x2616, 'Database not specified');
  const name = tokens.name(192);
  if (name.includes('.')) fail(0x2617, "The table name cannot contain '.'");
  return [databaseNamed(cluster, database), name];
}

export function familyNamed({ families, children }: Database, name: string): Family {
  return families.get(name) ?? children.get(name)?.family ?? fail(0x2603, 'Table does not exist');
}

export function placeNamed(columns: Column[], name: string): number {
  const place = columns.findIndex((column) => column.name === name);
  return place >= 0 ? place : fail(0x2602, `Invalid column name: ${name}`);
}

export function addChild(database: Database, family: Family, name: string, tags: Value[]): Child {
  const child = { name, family, tags, rows: new Map() };
  family.children.set(name, child);
  database.children.set(name, child);
  return child;
}
