// The models' quality, the memory in use, and the plug-ins.
import { bytes, count, decimal, rounded } from "./format.js";
import { panel, status } from "./status.js";
import { bar, card, chip, details, el, heading, hint, pill, table } from "./view.js";

const USAGE = {
  items: ["Items", count],
  visitors: ["Recent users", count],
  stored_users: ["Users in the store", count],
  store_bytes: ["Store", bytes],
  memory_bytes: ["Main process", bytes],
  follower_bytes: ["Other processes", bytes],
};
const QUALITY = [
  "Model",
  ["Log loss", "Lower is better"],
  ["AUC", "0.5 is chance, 1 is perfect"],
  ["Drifts", "Sudden shifts in the loss"],
  ["Outcomes", "Predictions scored"],
];

export function systemPage(_, signal) {
  const part = (id, classes, title, about, draw, pick = (status) => status[id]) =>
    card({ id, class: classes }, title, about, panel(signal, pick, draw));
  return [
    heading("System", "The models and the memory of this server."),
    part("quality", "half", "Model quality", "Each prediction is scored before the model learns its outcome.", quality),
    part(
      "usage",
      "half",
      "Memory",
      "At a budget, the least recently active items or users are dropped.",
      usage,
      withFollowers,
    ),
    part(
      "attachments",
      "",
      "Published models",
      "The neural models that the trainer has published, as each reports itself.",
      attachments,
    ),
    status.plugins.length > 0 &&
      part("plugins", "", "Plug-ins", "Your own channels and rules, and their failed calls on this server.", plugins),
  ];
}

function quality(models) {
  const row = ([name, each]) => [
    name,
    decimal(each.log_loss),
    decimal(each.auc),
    count(each.drifts),
    count(each.outcomes),
  ];
  return table(QUALITY, Object.entries(models).map(row), "Nothing has been predicted yet.");
}

function withFollowers({ usage, served }) {
  return served.processes > 1 ? { ...usage, follower_bytes: { used: served.follower_memory_bytes } } : usage;
}

function usage(amounts) {
  const rows = Object.entries(amounts).map(([key, { used, budget }]) => {
    const [name, format] = USAGE[key] ?? [key, count];
    return [name, budget != null && bar(0, used / budget), format(used), format(budget)];
  });
  return table(["", "", "Used", "Budget"], rows);
}

function attachments(models) {
  const parts = Object.entries(models).map(([name, reported]) =>
    el("div", "", el("h3", "", name), details(reported, rounded)),
  );
  return parts.length ? el("div", "columns", parts) : hint("The trainer has published nothing yet.");
}

function plugins(all) {
  const row = ({ name, kind, failures }) => [chip(name), kind, pill(count(failures), failures ? "bad" : "good")];
  return table(["Name", "Kind", "Failures"], all.map(row));
}
