/** `hidden`: the server will not say whether the file is there. */
export type Size = number | 'absent' | 'hidden';

/**
 * One connection to a partner. The pipeline owns temporary names, checks and retries; a session only does as told.
 * Paths use `/` and start at the destination's folder. Errors are `FerryError`s that name the host and the cause:
 * `refused` when the server answered no, so that the call surely had no effect on a final name; `transient` when the
 * link broke or stalled and the outcome is unknown, after which the session is closed.
 */
export interface FileSession {
  /**
   * Writes a whole file, creating missing folders and replacing what `path` held. `target` is the name that the file
   * will get. Returns the name by which the other methods know the file: `path`, unless the server names it itself.
   */
  write(path: string, body: AsyncIterable<Buffer>, target: string): Promise<string>;
  size(path: string): Promise<Size>;
  /** Moves a file in one step, creating missing folders. It is `refused` when `to` exists or `from` does not. */
  rename(from: string, to: string): Promise<void>;
  /** `removed` only if this very call removed it. */
  remove(path: string): Promise<'removed' | 'absent'>;
  read(path: string): AsyncIterable<Buffer>;
  /** The names of a folder's files; none if the folder is missing. */
  list(folder: string): Promise<string[] | 'hidden'>;
  /** Never throws or hangs; calls under way fail. */
  close(): Promise<void>;
}

/** Opening a destination connects to nothing. */
export interface FileDestination {
  /** Names the account with no secret, such as `sftp://exports@example.com:22`. Jobs that share it share its cap. */
  account: string;
  /** How many calls one session takes side by side. */
  filesInFlight: number;
  /**
   * One sign-in, with no retry. Throws `unavailable` when the server is down, full, untrusted or refuses it.
   * A first connection is given `onWelcome`. To call it, once, lets others begin; they must then hold their credentials
   * back until this one's are accepted.
   */
  connect(onWelcome?: () => void): Promise<FileSession>;
}
