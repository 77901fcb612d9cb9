// A plot of values over time, drawn by uPlot.
import { el, fill, hint } from "./view.js";

const HEIGHT = 170;
const WHOLE_STEPS = [...Array(15).keys()].flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));
const [GREY, RULE] = ["#7f8d89", "#7f8d892b"]; // these suit light and dark pages alike
const AXIS = {
  stroke: GREY,
  font: "11px system-ui, sans-serif",
  grid: { stroke: RULE, width: 1 },
  ticks: { show: false },
};

const clock = (seconds, options) => new Date(seconds * 1000).toLocaleString([], options);
const [TIME, DAY] = [
  { hour: "2-digit", minute: "2-digit", hourCycle: "h23" },
  { month: "short", day: "numeric" },
];
const tick = (step) => (step >= 86400 ? DAY : step >= 60 ? TIME : { ...TIME, second: "2-digit" });

// Marks the values that have no neighbour, since no line shows those.
function lonePoints(chart, series) {
  const values = chart.data[series];
  return [...values.keys()].filter((at) => values[at] != null && values[at - 1] == null && values[at + 1] == null);
}

function options(lines, { format, isWhole, emptyTop = 1 }, width) {
  const line = ({ label, colour }) => ({
    label,
    stroke: colour,
    fill: lines.length === 1 ? colour.replace(")", " / 0.1)") : undefined,
    width: 2,
    points: { show: false, filter: lonePoints, fill: colour, size: 5 },
    value: (chart, value, series, at) =>
      format(at == null ? chart.data[series].findLast((each) => each != null) : value),
  });
  const time = (_, value) => (value == null ? "latest" : clock(value, { ...DAY, ...TIME, second: "2-digit" }));
  return {
    width,
    height: HEIGHT,
    padding: [10, 16, 0, 0],
    cursor: { y: false, drag: { x: false, setScale: false } },
    scales: { y: { range: (_, low, high) => [Math.min(0, 1.1 * low), 1.1 * high > 0 ? 1.1 * high : emptyTop] } },
    axes: [
      {
        ...AXIS,
        size: 26,
        space: 64,
        values: (_, ticks, __, ___, step) => ticks.map((each) => clock(each, tick(step))),
      },
      { ...AXIS, size: 56, values: (_, ticks) => ticks.map(format), ...(isWhole && { incrs: WHOLE_STEPS }) },
    ],
    series: [{ label: " ", value: time }, ...lines.map(line)],
  };
}

// `style` has the `format` of values, the text for when it is `empty`, and may say that values are whole numbers.
// Each line that `draw` takes has a `label`, a `colour` and `values`.
export function plot(signal, name, style) {
  const element = el("div", { class: "plot", role: "group", "aria-label": `Plot of ${name}` });
  let chart, labels;
  const resizes = new ResizeObserver(() => chart?.setSize({ width: element.clientWidth, height: HEIGHT }));
  resizes.observe(element);
  signal.addEventListener("abort", () => {
    resizes.disconnect();
    chart?.destroy();
  });

  function draw(times, lines) {
    if (signal.aborted) return;
    const data = [times, ...lines.map((line) => line.values)];
    const next = JSON.stringify(lines.map((line) => line.label));
    if (chart && next === labels) return chart.setData(data);
    chart?.destroy();
    fill(element, !lines.length && hint(style.empty));
    [chart, labels] = [
      lines.length ? new uPlot(options(lines, style, element.clientWidth || 280), data, element) : null,
      next,
    ];
  }
  return { element, draw };
}
