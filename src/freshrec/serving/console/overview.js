// The first page: the figures of this moment, and the history.
import { get, storedKey } from "./api.js";
import { count, duration, percent, plural, ratio, sum } from "./format.js";
import { historyPlots } from "./history.js";
import { plot } from "./plot.js";
import { link } from "./router.js";
import { every, follow, panel, samples } from "./status.js";
import { channelMeaning } from "./terms.js";
import { bar, card, chip, colour, colourOf, copyButton, el, fill, hint, table } from "./view.js";

const CHECK_SECONDS = 30;

export function overviewPage(parameters, signal) {
  return [
    el("h1", "unseen", "Overview"),
    firstStep(signal),
    warnings(signal),
    panel(signal, (status) => status, tiles, { id: "tiles" }),
    historyPlots(parameters, signal),
    el("h2", "section", "Right now"),
    card(
      { id: "traffic", class: "half" },
      "Traffic",
      "Events and queries a second, since you opened the console.",
      traffic(signal),
    ),
    card(
      { id: "channels", class: "half" },
      "Channels",
      "A channel is a source of candidates. Each shown item counts for the one that added most to its score.",
      panel(signal, ({ channels, served }) => [channels, served.channels], channels),
    ),
  ];
}

function firstStep(signal) {
  const key = storedKey() ? ' -H "Authorization: Bearer $KEY"' : "";
  const event = '{"type": "click", "user": "ann", "item": "tides"}';
  const command = el("code", "", `curl ${new URL("v1/events", location.href)}${key} -d '${event}'`);
  const about = `This server has had no events yet. Send one from a terminal${key && ", with your key in KEY"}, and it shows here.`;
  const element = card(
    { id: "first-step" },
    "Send a first event",
    about,
    el("pre", "command", command, copyButton(command, "the command")),
  );
  follow(signal, ({ events }) => (element.hidden = sum(Object.values(events)) > 0));
  return element;
}

function warnings(signal) {
  const element = el("p", { id: "warnings", class: "banner note", hidden: true });
  every(CHECK_SECONDS, signal, async () => {
    const { checks } = await get("checks").catch(() => ({ checks: [] })); // the page of checks shows the cause
    const found = checks.filter((check) => check.status === "warning").length;
    const text = [
      `The check of your site's integration found ${plural(found, "problem")}. `,
      link("checks", {}, "See what to do"),
    ];
    if (element.dataset.found !== String(found)) fill(element, text);
    [element.hidden, element.dataset.found] = [!found, found];
  });
  return element;
}

function tiles({ events, served, health, shown, picked }) {
  const [taken, answered] = [events, served.lists].map((counts) => count(sum(Object.values(counts))));
  const latest = samples.at(-1);
  return [
    ["Events a second", count(latest?.events), `Clicks, impressions and the rest. ${taken} in all.`],
    ["Queries a second", count(latest?.queries), `Lists asked for. ${answered} since this server started.`],
    ["Event to visible", duration(health.delay), "From an event's arrival until lists reflect it."],
    ["Backlog", count(health.lag), "Records in the log that wait to be learned."],
    [
      "Time for a list",
      duration(served.seconds.median),
      `The median. 99 in 100 take up to ${duration(served.seconds.p99)}.`,
    ],
    ["Click rate", percent(ratio(picked, shown)), "Shown items that drew feedback, over all time."],
  ].map(([name, value, about]) => el("div", "card tile", el("h2", "", name), el("strong", "", value), hint(about)));
}

function traffic(signal) {
  const { element, draw } = plot(signal, "traffic", {
    format: count,
    isWhole: true,
    empty: "Waiting for the first figures.",
  });
  const line = ([label, hue]) => ({ label, colour: colour(hue), values: samples.map((sample) => sample[label]) });
  const lines = () => (samples.length > 1 ? Object.entries({ events: 165, queries: 255 }).map(line) : []);
  follow(signal, () =>
    draw(
      samples.map((sample) => sample.time),
      lines(),
    ),
  );
  return element;
}

function shares(amounts, rest = () => []) {
  const total = sum(amounts.map(([, amount]) => amount)) || 1;
  const named = (name) => [chip(name), " ", el("span", "hint", channelMeaning(name))];
  return amounts
    .sort((a, b) => b[1] - a[1])
    .map(([name, n]) => [named(name), bar(0, n / total, colourOf(name)), percent(n / total), ...rest(name)]);
}

function channels([counters, offered]) {
  const shown = Object.entries(counters).map(([name, each]) => [name, each.shown]);
  const rate = (name) => [percent(ratio(counters[name].picked, counters[name].shown))];
  if (shown.length) return table(["Channel", "", "Share", "Click rate"], shares(shown, rate));
  const rows = shares(Object.entries(offered));
  return [
    rows.length > 0 && table(["Channel", "", "Share of offers"], rows),
    hint("Send impressions to see click rates."),
  ];
}
