// The pieces that pages are made of. Text only ever becomes a text node, so nothing that users send is read as HTML.
import { exact, isScalar } from "./format.js";

const present = (children) => children.flat(Infinity).filter((child) => child !== false && child != null);

export const byId = (id) => document.getElementById(id);

// `given` is the element's classes, or its attributes and `on…` listeners.
export function el(tag, given, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof given === "object" ? given : { class: given || null })) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

export const hint = (...text) => el("p", "hint", text);
export const pill = (text, tone = "") => el("span", `pill ${tone}`, text);
export const failure = (error) => el("p", { class: "error", role: "alert" }, error.message);
export const heading = (title, about, ...rest) =>
  el("div", "heading", el("div", "", el("h1", "", title), about && hint(about)), rest);

// `given` is as for `el`.
export function card(given, title, about, ...content) {
  const element = el("section", given, el("h2", "", title), about && hint(about), content);
  element.classList.add("card");
  return element;
}

// Server messages mark code with backticks.
export const prose = (text) => text.split("`").map((part, place) => (place % 2 ? el("code", "", part) : part));

// A heading is its text, or its text and its meaning. At a phone's width, a table of the class `stack` shows each row
// as a block.
export function table(headings, rows, whenEmpty, classes = "") {
  if (!rows.length && whenEmpty) return hint(whenEmpty);
  const named = headings.map((each) => [each].flat());
  const head = named.map(([name, meaning]) => el("th", { scope: "col" }, name, meaning && el("small", "", meaning)));
  const line = (cells) =>
    el(
      "tr",
      "",
      cells.map((cell, place) => el("td", { "data-label": named[place][0] }, cell)),
    );
  return el(
    "div",
    "scroll",
    el("table", classes, el("thead", "", el("tr", "", head)), el("tbody", "", rows.map(line))),
  );
}

export const pairs = (entries, classes = "") =>
  el(
    "dl",
    classes,
    entries.map(([name, value]) => [el("dt", "", name), el("dd", "", value)]),
  );

// Any JSON, as nested lists of names and values.
export function details(value, format = exact, name = "") {
  if (isScalar(value)) return value == null ? "–" : format(value, name);
  if (Array.isArray(value) && value.every(isScalar)) {
    return value.length
      ? el(
          "span",
          "chips",
          value.map((each) => el("span", "value", format(each, name))),
        )
      : "–";
  }
  const entries = Object.entries(value).map(([key, each]) => [key, details(each, format, key)]);
  return entries.length ? pairs(entries) : "–";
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
const hues = new Map(
  Object.entries({
    itemcf: 165,
    usercf: 255,
    tags: 320,
    trending: 65,
    embedding: 210,
    fresh: 5,
    rate: 120,
    pinned: 285,
  }),
);
const OWN_HUES = hues.size;
export const colour = (hue) => `oklch(0.62 0.14 ${hue})`;
export function colourOf(name) {
  if (!hues.has(name)) hues.set(name, ((hues.size - OWN_HUES) * 137.5 + 250) % 360);
  return colour(hues.get(name));
}

export function chip(name) {
  const element = el("span", "chip", name);
  element.style.setProperty("--tint", colourOf(name));
  return element;
}

// Puts text on the clipboard. A page that is served over plain HTTP has no clipboard, so there it selects the text.
export function copyButton(shown, name) {
  async function copy() {
    getSelection().selectAllChildren(shown);
    const copied = await navigator.clipboard?.writeText(shown.textContent).then(
      () => true,
      () => false,
    );
    fill(button, copied ? "Copied" : "Selected");
    setTimeout(() => fill(button, "Copy"), 1500);
  }
  const button = el("button", { type: "button", class: "copy", "aria-label": `Copy ${name}`, onclick: copy }, "Copy");
  return button;
}

export function copyable(id) {
  const shown = el("code", "", id);
  return el("span", "id", shown, copyButton(shown, id));
}

// Gives a function that fills `element` from slow work, and drops any result that a later call has overtaken.
export function filler(element) {
  let latest;
  return async (work) => {
    const asked = (latest = work.catch(failure));
    element.ariaBusy = "true";
    const content = await asked;
    if (asked === latest) fill(element, content).ariaBusy = null;
  };
}

export function debounced(work, delay = 300) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(work, delay);
  };
}
