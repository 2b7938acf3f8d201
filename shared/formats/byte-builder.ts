/** A buffer that grows. Hot loops `reserve` room and then write to `bytes` themselves. */
export class ByteBuilder {
  bytes: Buffer;
  length = 0;

  constructor(capacity: number) {
    this.bytes = Buffer.allocUnsafe(capacity);
  }

  reserve(count: number): Buffer {
    if (this.length + count > this.bytes.length) {
      const larger = Buffer.allocUnsafe(Math.max(this.length + count, this.bytes.length * 2));
      this.bytes.copy(larger, 0, 0, this.length);
      this.bytes = larger;
    }
    return this.bytes;
  }

  copy(source: Buffer, start = 0, end = source.length): void {
    const bytes = this.reserve(end - start);
    let at = this.length;
    // A native call costs more than a loop over a short value.
    if (end - start > 96) at += source.copy(bytes, at, start, end);
    else for (let from = start; from < end; from++) bytes[at++] = source[from] as number;
    this.length = at;
  }

  text(text: string): void {
    const bytes = this.reserve(text.length < 4096 ? text.length * 3 : Buffer.byteLength(text));
    this.length += bytes.write(text, this.length);
  }

  finish(): Buffer {
    return this.bytes.subarray(0, this.length);
  }
}
