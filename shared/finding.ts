/** One thing that `ferry check` tried. */
export interface Finding {
  level: 'ok' | 'warning' | 'failed';
  message: string;
  next?: string | undefined;
  /** It passed, and names something that could not be tried. */
  untried?: boolean | undefined;
}
