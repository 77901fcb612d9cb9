// Numbers, times and stored values as text.

const formatter = (options) => (value) => (value == null ? "–" : value.toLocaleString("en", options));
export const count = formatter({ notation: "compact", maximumFractionDigits: 1 });
export const amount = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const whole = formatter({ maximumFractionDigits: 0 });
export const decimal = formatter({
  maximumSignificantDigits: 3,
  maximumFractionDigits: 4,
  roundingPriority: "lessPrecision",
});
export const percent = formatter({ style: "percent", minimumFractionDigits: 1 });
export const signed = (value, format) => (value > 0 ? "+" : "") + format(value);
export const moment = (seconds) =>
  new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const ratio = (part, total) => (total ? part / total : null);
export const plural = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 1) return `${(seconds * 1000).toLocaleString("en", { maximumSignificantDigits: 2 })} ms`;
  const [size, unit] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : [3600, "h"];
  return `${count(seconds / size)} ${unit}`;
}

export function bytes(size) {
  if (size == null) return "–";
  const [unit, name] = size < 1e6 ? [1e3, "kB"] : size < 1e9 ? [1e6, "MB"] : [1e9, "GB"];
  return `${decimal(size / unit)} ${name}`;
}

export const isScalar = (value) => value === null || typeof value !== "object" || Boolean(JSON.isRawJSON?.(value));

// A value just as it is stored.
export const exact = (value) => (typeof value === "string" ? value : JSON.stringify(value));

// A figure that a model reports, rounded.
export function rounded(value, name) {
  if (typeof value !== "number") return exact(value);
  if (name.endsWith("_seconds")) return duration(value);
  return Math.abs(value) < 1 ? decimal(value) : String(Math.round(value * 1000) / 1000);
}
