// The pieces that pages are made of. Text only ever becomes a text node, so nothing that users send is read as HTML.

const present = (children) => children.flat(Infinity).filter((child) => child !== false && child != null);

export const byId = (id) => document.getElementById(id);

export function el(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  element.append(...present(children));
  return element;
}

export function fill(id, ...children) {
  byId(id).replaceChildren(...present(children));
}

export const hint = (text) => el("p", "hint", text);

export function table(headings, rows, whenEmpty) {
  if (!rows.length && whenEmpty) return hint(whenEmpty);
  const line = (tag, cells) => el("tr", "", cells.map((cell) => el(tag, "", cell)));
  return el("div", "scroll", el("table", "", line("th", headings), rows.map((cells) => line("td", cells))));
}

// A bar that covers the shares from `low` to `high` of its track.
export function bar(low, high, colour) {
  const filled = el("i");
  filled.style.marginLeft = `${100 * low}%`;
  filled.style.width = `${100 * (Math.min(high, 1) - low)}%`;
  if (colour) filled.style.background = colour;
  return el("span", "bar", filled);
}

// A name keeps its colour wherever it appears.
const hues = new Map(["itemcf", "usercf", "tags", "trending"].map((name, place) => [name, [165, 255, 320, 65][place]]));
export function colourOf(name) {
  if (!hues.has(name)) hues.set(name, (hues.size * 137.5 + 20) % 360);
  return `oklch(0.62 0.14 ${hues.get(name)})`;
}

export function chip(name) {
  const element = el("span", "chip", name);
  element.style.setProperty("--tint", colourOf(name));
  return element;
}

const formatter = (options) => (value) => (value == null ? "–" : value.toLocaleString("en", options));
export const count = formatter({ notation: "compact", maximumFractionDigits: 1 });
export const decimal = formatter({ maximumSignificantDigits: 3, maximumFractionDigits: 4, roundingPriority: "lessPrecision" });
export const percent = formatter({ style: "percent", minimumFractionDigits: 1 });
export const moment = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
export const sum = (values) => values.reduce((total, value) => total + value, 0);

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

// Any JSON, as nested lists of names and values.
export function details(value, name = "") {
  if (value == null) return "–";
  if (Array.isArray(value) && value.every((each) => typeof each !== "object")) return value.join(", ") || "–";
  if (typeof value === "object") {
    const entries = Object.entries(value);
    if (!entries.length) return "–";
    return el("dl", "", entries.map(([key, each]) => [el("dt", "", key), el("dd", "", details(each, key))]));
  }
  if (typeof value !== "number") return String(value);
  if (name.endsWith("_seconds")) return duration(value);
  return Math.abs(value) < 1 ? decimal(value) : String(Math.round(value * 1000) / 1000);
}
