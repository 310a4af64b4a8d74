// Numbers and times as people read them.

const formats = new Map();

/** Making a format takes far longer than using one, and a slider's move writes hundreds of numbers. */
function written(value, options = {}) {
  const key = JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat("en", options));
  return formats.get(key).format(value);
}

export function count(value, noun) {
  const digits = written(value);
  return noun ? `${digits} ${noun}${value === 1 ? "" : "s"}` : digits;
}

export function number(value, digits = 4) {
  const size = Math.abs(value);
  if (size >= 1e9 || (size > 0 && size < 1e-4)) return Number(value.toPrecision(digits)).toExponential();
  const precision =
    size >= 10 ** digits ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits };
  return written(value, precision);
}

export function percent(share) {
  if (share > 0 && share < 0.005) return "<1%";
  if (share < 1 && share >= 0.995) return ">99%";
  return `${Math.round(100 * share)}%`;
}

/** A value with as many decimals as it takes to show a change of `step`. */
export function toStep(value, step) {
  if (!(step >= 1e-7 && step < 1e8)) return number(value);
  const decimals = Math.max(-Math.floor(Math.log10(step) + 1e-9), 0);
  return written(value, { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

/** A value and the ends of its interval, with three digits, or more if the interval is narrow. */
export function measured({ value, low, high }) {
  const step = Math.min((high - low) / 10, Math.max(Math.abs(low), Math.abs(high)) / 100);
  return [value, low, high].map((each) => toStep(each, step));
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(size || 1) / 3), 3);
  return `${number(size / 1000 ** power, 3)} ${["bytes", "kB", "MB", "GB"][power]}`;
}

export function duration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function moment(text) {
  return MOMENT.format(new Date(text));
}

/** The number that a text spells, or else the text itself, so that a message can quote it. */
export function numberOrText(text) {
  const isNumber = /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i.test(text) && Number.isFinite(Number(text));
  return isNumber ? Number(text) : text;
}

export function weightsText(weights) {
  return Object.entries(weights)
    .map(([term, weight]) => `${term} ${number(weight)}`)
    .join(", ");
}

/** JSON on one line where that fits, and otherwise a line for each member. `atom` writes the other values. */
export function layout(value, atom = JSON.stringify, indent = "", width = 76) {
  if (value === null || typeof value !== "object") return atom(value);
  const inner = `${indent}  `;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const members = Object.entries(value)
    .filter(([, each]) => each !== undefined)
    .map(([key, each]) => (Array.isArray(value) ? "" : `${atom(key)}: `) + layout(each, atom, inner, width));
  const line = open + members.join(", ") + close;
  if (!line.includes("\n") && indent.length + line.length <= width) return line;
  return `${open}\n${inner}${members.join(`,\n${inner}`)}\n${indent}${close}`;
}

/** A copy without the keys that the server writes as null because they were not set. */
export function withoutUnset(value) {
  return JSON.parse(JSON.stringify(value, (_, each) => each ?? undefined));
}
