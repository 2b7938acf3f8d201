/** One thing that `ferry check` tried. */
export interface Finding {
  level: 'ok' | 'warning' | 'failed';
  message: string;
  next?: string | undefined;
}
