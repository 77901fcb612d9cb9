// The panels that follow /v1/status.
import { chart } from "./chart.js";
import { bar, byId, bytes, chip, colourOf, count, decimal, duration } from "./view.js";
import { el, details, fill, hint, moment, percent, sum, table } from "./view.js";

const KEPT_SAMPLES = 120;
const USAGE = {
  items: ["Items", count],
  visitors: ["Recent users", count],
  stored_users: ["Users in the store", count],
  store_bytes: ["Store", bytes],
  memory_bytes: ["This process", bytes],
};
const samples = [];
const drawn = new Map();
let previous;

// Leaves an unchanged panel alone, so that its text can be selected.
function panel(id, data, draw) {
  const text = JSON.stringify(data);
  if (drawn.get(id) !== text) fill(id, draw(data));
  drawn.set(id, text);
}

export function showStatus(status) {
  const totals = { ...status.events, queries: sum(Object.values(status.served.lists)) };
  if (previous) {
    const rate = (name) => Math.max(0, totals[name] - (previous.totals[name] ?? 0)) / (status.time - previous.time);
    samples.push(Object.fromEntries(Object.keys(totals).map((name) => [name, rate(name)])));
    samples.splice(0, samples.length - KEPT_SAMPLES);
  }
  previous = { totals, time: status.time };
  byId("notice").hidden = !status.notice;
  fill("notice", status.notice);
  Object.assign(byId("shop"), { hidden: !status.shop, href: status.shop ?? "" });
  fill("tiles", tiles(status));
  fill("traffic", traffic(Object.keys(totals).filter((name) => samples.some((sample) => sample[name]))));
  panel("channels", [status.channels, status.served.channels], channels);
  panel("variants", status.variants, experiments);
  panel("quality", status.quality, quality);
  panel("rejections", [status.rejections, status.rejected], rejections);
  panel("usage", status.usage, usage);
  panel("attachments", status.attachments, attachments);
  panel("plugins", status.plugins, plugins);
  byId("plugins").parentElement.hidden = !status.plugins.length;
}

function tiles({ events, served, health, shown, picked: clicked, join_rate }) {
  const { queries, ...rates } = samples.at(-1) ?? {};
  const [taken, answered] = [events, served.lists].map((counts) => count(sum(Object.values(counts))));
  return [
    ["Events a second", count(samples.length ? sum(Object.values(rates)) : null), `${taken} in all`],
    ["Queries a second", count(queries), `${answered} on this server`],
    ["Event to visible", duration(health.delay), "the latest batch"],
    ["Lag", count(health.lag), "records behind the log"],
    ["Making a list", duration(served.seconds.median), `median; p99 ${duration(served.seconds.p99)}`],
    ["Click rate", percent(shown ? clicked / shown : null), `join rate ${percent(join_rate)}`],
  ].map(([name, value, note]) => el("div", "card tile", el("h2", "", name), el("strong", "", value), hint(note)));
}

function traffic(names) {
  const legend = names.map((name) => el("span", "", chip(name), count(samples.at(-1)?.[name])));
  return [chart(samples, names), el("div", "legend", legend)];
}

function shares(amounts, rest = () => []) {
  const total = sum(amounts.map(([, amount]) => amount)) || 1;
  return amounts
    .sort((a, b) => b[1] - a[1])
    .map(([name, n]) => [chip(name), bar(0, n / total, colourOf(name)), percent(n / total), ...rest(name)]);
}

function channels([counters, offered]) {
  const shown = Object.entries(counters).map(([name, each]) => [name, each.shown]);
  if (shown.length) {
    const rate = ({ shown, picked: clicked }) => [percent(shown ? clicked / shown : null)];
    return table(["Channel", "", "Share", "Click rate"], shares(shown, (name) => rate(counters[name])));
  }
  const rows = shares(Object.entries(offered));
  return [
    rows.length > 0 && table(["Channel", "", "Share of offers"], rows),
    hint("Send impressions to see click rates."),
  ];
}

function plugins(all) {
  const failed = (n) => el("span", `pill ${n ? "bad" : "good"}`, count(n));
  return table(["Name", "Kind", "Failures"], all.map(({ name, kind, failures }) => [chip(name), kind, failed(failures)]));
}

function experiments(rows) {
  if (!rows.length) return hint("No impression has named a variant yet.");
  return [...Map.groupBy(rows, (row) => row.experiment)].map(([name, own]) =>
    el("div", "experiment", el("h3", "", name ?? "No experiment named"), mismatch(own), variants(own), earnings(own)),
  );
}

function mismatch(rows) {
  if (!rows[0].sample_ratio_mismatch) return null;
  const split = rows.filter((row) => row.expected_share).map((row) => `${row.variant} ${percent(row.expected_share)}`);
  const advice = `Users are not split as configured (${split.join(", ")}), so these results may be biased.`;
  return el("p", "warning", el("b", "", "Sample ratio mismatch. "), advice);
}

const interval = ({ low, high }, format = percent) => low != null && el("small", "", `${format(low)} to ${format(high)}`);

function verdict(row, rate) {
  const name = row[`${rate}_difference`]?.verdict ?? (row.baseline == null ? "not compared" : "baseline");
  return el("span", `pill ${{ win: "good", loss: "bad" }[name] ?? ""}`, name);
}

function variants(rows) {
  const top = Math.max(1e-9, ...rows.map((row) => row.click_rate.high ?? 0)) * 1.05;
  const cells = rows.map((row) => [
    row.variant,
    count(row.users),
    count(row.impressions),
    [percent(row.click_rate.value), interval(row.click_rate)],
    row.click_rate.low != null && bar(row.click_rate.low / top, row.click_rate.high / top),
    [count(row.purchases), row.purchases > 0 && interval(row.purchase_rate)],
    verdict(row, "click_rate"),
  ]);
  return table(["Variant", "Users", "Shown", "Click rate", "", "Purchases", "Clicks"], cells);
}

function earnings(rows) {
  if (!rows.some((row) => row.conversions || row.value)) return null;
  const cells = rows.map((row) => [
    row.variant,
    [percent(row.conversion_rate.value), interval(row.conversion_rate)],
    verdict(row, "conversion_rate"),
    [decimal(row.value_per_user.value), interval(row.value_per_user, decimal)],
    verdict(row, "value_per_user"),
  ]);
  const cap = rows[0].value_cap;
  return [
    table(["Variant", "Users who bought", "Conversions", "Value a user", "Value"], cells),
    cap != null && hint(`No user counts for more than ${cap.toLocaleString("en")}.`),
  ];
}

function quality(models) {
  const rows = Object.entries(models).map(([name, each]) => [
    name,
    decimal(each.log_loss),
    decimal(each.auc),
    count(each.drifts),
    count(each.outcomes),
  ]);
  return table(["Model", "Log loss", "AUC", "Drifts", "Outcomes"], rows, "Nothing has been predicted yet.");
}

function rejections([latest, counts]) {
  const rows = latest.map((each) => [
    [moment(each.time), el("small", "", each.place)],
    el("div", "wrap", each.reason, el("code", "excerpt", each.excerpt)),
  ]);
  const byKey = Object.entries(counts).map(([key, n]) => el("span", "chip", `${key} ${count(n)}`));
  return [table(["When", "Why"], rows, "No event has been rejected."), el("div", "legend", byKey)];
}

function usage(amounts) {
  const rows = Object.entries(amounts).map(([key, { used, budget }]) => {
    const [name, format] = USAGE[key];
    return [name, budget != null && bar(0, used / budget), format(used), format(budget)];
  });
  return table(["", "", "Used", "Budget"], rows);
}

function attachments(models) {
  const parts = Object.entries(models).map(([name, reported]) => el("div", "", el("h3", "", name), details(reported)));
  return parts.length ? el("div", "columns", parts) : hint("The trainer has published nothing yet.");
}
