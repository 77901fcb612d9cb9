// The latest /v1/status, for the parts of a page that follow it.
import { sum } from "./format.js";
import { el, fill } from "./view.js";

const KEPT_SAMPLES = 120;
const updates = new EventTarget();

export let status;
export const samples = []; // each has a `time`, and the `events` and `queries` a second since the one before

const totals = ({ events, served }) => ({
  events: sum(Object.values(events)),
  queries: sum(Object.values(served.lists)),
});

export function setStatus(next) {
  if (status && next.time > status.time) {
    const rate = (name) => Math.max(0, totals(next)[name] - totals(status)[name]) / (next.time - status.time);
    samples.push({ time: next.time, events: rate("events"), queries: rate("queries") });
    samples.splice(0, samples.length - KEPT_SAMPLES);
  }
  status = next;
  updates.dispatchEvent(new Event("status"));
}

export function follow(signal, work) {
  updates.addEventListener("status", () => work(status), { signal });
  work(status);
}

// An element that is drawn again when its part of the status changes, unless the user is selecting its text.
export function panel(signal, pick, draw, given = "") {
  const element = el("div", given);
  let drawn;
  follow(signal, () => {
    const [data, selection] = [pick(status), getSelection()];
    const text = JSON.stringify(data);
    if (text === drawn || (!selection.isCollapsed && element.contains(selection.anchorNode))) return;
    const scrolled = [...element.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
    fill(element, draw(data));
    element
      .querySelectorAll(".scroll")
      .forEach((each, place) => scrolled[place] && (each.scrollLeft = scrolled[place]));
    drawn = text;
  });
  return element;
}

// Does the work now, and then at most so often while the server answers.
export function every(seconds, signal, work) {
  let due = 0;
  follow(signal, () => {
    if (performance.now() < due) return;
    due = performance.now() + 1000 * seconds;
    work();
  });
}
