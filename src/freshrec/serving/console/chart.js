// A line chart of the latest samples.
import { colourOf, count, el } from "./view.js";

const [WIDTH, HEIGHT] = [600, 160];

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return Math.ceil(value / unit) * unit;
}

// Each sample maps the name of a series to its value.
export function chart(samples, names) {
  const top = roundedUp(Math.max(1, ...samples.flatMap((sample) => names.map((name) => sample[name] ?? 0))) * 1.1);
  const step = WIDTH / Math.max(samples.length - 1, 1);
  const lines = names.flatMap((name) => {
    const points = samples.map((sample, place) => `${place * step},${HEIGHT * (1 - (sample[name] ?? 0) / top)}`);
    const area = `0,${HEIGHT} ${points.join(" ")} ${(samples.length - 1) * step},${HEIGHT}`;
    return [
      shape("polygon", { points: area, fill: colourOf(name) }),
      shape("polyline", { points: points.join(" "), stroke: colourOf(name) }),
    ];
  });
  const rules = [0, HEIGHT / 2, HEIGHT].map((y) => shape("line", { x2: WIDTH, y1: y, y2: y }));
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true };
  const axis = el("div", "axis", [top, top / 2, 0].map((value) => el("span", "", count(value))));
  return el("div", "chart", axis, shape("svg", frame, ...rules, ...lines));
}
