// The plots of health and earnings over the last hour, day or month.
import { get } from "./api.js";
import { amount, count, duration, percent, ratio, sum, whole } from "./format.js";
import { plot } from "./plot.js";
import { address } from "./router.js";
import { every } from "./status.js";
import { card, chip, colour, colourOf, el, failure, fill, table } from "./view.js";

const SPANS = { hour: "Last hour", day: "Last day", month: "Last month" };
const SPLITS = { "": "In total", scenario: "By scenario", channel: "By channel" };
const REFRESH_SECONDS = 10;
const MOST_LINES = 8;
const [GREEN, BLUE, RED, AMBER] = [165, 255, 28, 65].map(colour);

const money = (value) => value?.toLocaleString("en", { maximumFractionDigits: 2 }) ?? "–";

// Each of `lines` is the name of a series, with its label and colour. `per` is the time that one point covers.
const HEALTH = [
  {
    title: "Events and queries",
    about: (per) => `Events taken, events rejected as invalid, and lists asked for, per ${per}.`,
    lines: { events: ["events", GREEN], queries: ["queries", BLUE], rejected: ["rejected", RED] },
    style: { format: count, isWhole: true, empty: "No event or query came in this time." },
  },
  {
    title: "Lag",
    about: () => "How long an event waited until lists reflected it. If it keeps rising, learning is falling behind.",
    lines: { lag_seconds: ["lag", GREEN] },
    style: { format: duration, empty: "No lag was measured in this time." },
  },
  {
    title: "Latency",
    about: () =>
      "The time to answer a query. Half of the queries took less than the median, and 99 in 100 less than p99.",
    lines: { latency_p50_seconds: ["median", GREEN], latency_p99_seconds: ["p99", AMBER] },
    style: { format: duration, empty: "No list was asked for in this time." },
  },
];
const EARNINGS = [
  {
    title: "Click rate",
    about: () => "The share of shown items that drew a click or other positive feedback.",
    lines: { click_rate: ["click rate", GREEN] },
    style: { format: percent, empty: "This needs impression events, which say what your site showed." },
  },
  {
    title: "Conversions",
    about: (per) => `The number of items that were purchased, per ${per}.`,
    lines: { conversions: ["conversions", GREEN] },
    style: { format: count, isWhole: true, empty: "Nothing was purchased in this time." },
  },
  {
    title: "Value",
    about: (per) => `What feedback was worth, such as revenue, less refunds, per ${per}.`,
    lines: { value: ["value", GREEN] },
    style: { format: amount, empty: "No feedback had a value in this time." },
  },
];

export function historyPlots(parameters, signal) {
  const span = Object.hasOwn(SPANS, parameters.span) ? parameters.span : "hour";
  const by = Object.hasOwn(SPLITS, parameters.by) ? parameters.by : "";
  const [health, earnings] = [
    HEALTH.map((each) => plotCard(each, "", signal)),
    EARNINGS.map((each) => plotCard(each, by, signal)),
  ];
  const [problem, totals] = [el("div", "optional"), el("div", "")];
  every(REFRESH_SECONDS, signal, async () => {
    try {
      const history = await get("history", { span });
      for (const { draw } of [...health, ...earnings]) draw(history);
      fill(totals, totalsTable(history, by));
      fill(problem);
    } catch (error) {
      fill(problem, failure(new Error(`The plots could not be updated: ${error.message}`)));
    }
  });
  const section = (title, about, control) =>
    el("div", "heading", el("h2", "section", title, el("small", "", about)), control);
  return [
    section(
      "Is it healthy?",
      "The last point of each plot is of a period that is not over yet.",
      choices("span", "Time span", SPANS, { span, by }),
    ),
    problem,
    health.map((each) => each.element),
    section(
      "Is it earning?",
      "A scenario is a place on your site, and a channel is a source of candidates.",
      choices("by", "Split", SPLITS, { span, by }),
    ),
    earnings.map((each) => each.element),
    card({ id: "totals" }, `Totals for the last ${span}`, null, totals),
  ];
}

function choices(key, label, names, chosen) {
  const choice = ([value, text]) =>
    el(
      "a",
      {
        id: `${key}-${value}`,
        href: address("", { ...chosen, [key]: value }),
        "aria-current": String(value === chosen[key]),
      },
      text,
    );
  return el("div", { class: "choices", role: "group", "aria-label": label }, Object.entries(names).map(choice));
}

// The series of one name: the total, or those of each scenario or channel.
function seriesOf(history, name, by) {
  const isSplit = (series, key) => (series[key] != null) === (key === by);
  return history.series.filter(
    (series) => series.name === name && isSplit(series, "scenario") && isSplit(series, "channel"),
  );
}

const totalOf = (series) => (series ? sum(series.values.map((value) => value ?? 0)) : null);

// The scenarios or channels, those that showed the most first.
function groupsOf(history, by) {
  if (!by) return [];
  const shown = new Map(history.series.filter((series) => series[by] != null).map((series) => [series[by], 0]));
  for (const series of seriesOf(history, "impressions", by)) shown.set(series[by], totalOf(series));
  return [...shown.keys()].sort((a, b) => shown.get(b) - shown.get(a));
}

function period(seconds) {
  const [size, unit] = [
    [86400, "day"],
    [3600, "hour"],
    [60, "minute"],
    [1, "second"],
  ].find(([size]) => seconds % size === 0);
  return seconds === size ? unit : `${seconds / size} ${unit}s`;
}

function plotCard({ title, about, lines, style }, by, signal) {
  const [plotted, meaning] = [plot(signal, title.toLowerCase(), style), el("p", "hint about")];
  function draw(history) {
    const groups = groupsOf(history, by).slice(0, MOST_LINES);
    const found = Object.entries(lines).flatMap(([name, [label, colour]]) =>
      seriesOf(history, name, by)
        .filter((series) => !by || groups.includes(series[by]))
        .map(({ values, [by]: group }) =>
          by ? { label: group, colour: colourOf(group), values } : { label, colour, values },
        ),
    );
    const isSum = [count, amount].includes(style.format); // a sum is 0 where nothing came, and any other figure null
    const hasData = found.some(({ values }) => values.some((value) => (isSum ? value : value != null)));
    fill(meaning, about(period(history.step_seconds)));
    plotted.draw(history.times, hasData ? found : []);
  }
  return { element: card("third", title, null, meaning, plotted.element), draw };
}

function totalsTable(history, by) {
  function row(label, split, group) {
    const total = (name) => totalOf(seriesOf(history, name, split).find((series) => series[split] === group));
    const [shown, clicks] = [total("impressions"), total("clicks")];
    return [
      label,
      whole(shown),
      whole(clicks),
      percent(ratio(clicks, shown)),
      whole(total("conversions")),
      money(total("value")),
    ];
  }
  const rows = [
    ...groupsOf(history, by).map((group) => row(chip(group), by, group)),
    row(el("b", "", "Whole site"), ""),
  ];
  return table(["", "Items shown", "Clicks", "Click rate", "Conversions", "Value"], rows, null, "stack");
}
