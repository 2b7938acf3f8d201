import type { Hooks } from 'ferry';

type Part = number | string | null;

const pad = (part: Part | undefined): string => String(part).padStart(2, '0');

export default {
  record(reading) {
    const { Year, Mon, Day, Hour } = reading;
    // The index's mapping refuses a date that does not exist, and onBadRecord says what happens then.
    reading.takenAt = `${Year}-${pad(Mon)}-${pad(Day)}T${pad(Hour ?? 0)}:00:00Z`;
  },
} satisfies Hooks<{ Year: Part; Mon: Part; Day: Part; Hour?: Part; takenAt?: string }>;
