// Items and explained lists.
import { decimal, signed } from "./format.js";
import { link } from "./router.js";
import { channelMeaning, termMeaning } from "./terms.js";
import { chip, copyable, el, pairs, table } from "./view.js";

// `titles` maps ids to titles.
export const itemLink = (item, titles) => link("item", { id: item }, titles.get(item) ?? item);

export function itemLabel(item, titles) {
  return item == null ? "(no longer in the catalogue)" : el("div", "item", itemLink(item, titles), copyable(item));
}

export const itemsIn = (entries) => entries.flatMap((entry) => [entry.item, ...entry.explanation.because]);

export function explainedList(entries, titles, scoreMeaning = "Chance of a click, times boosts") {
  const term = ([name, value]) => el("span", value > 0 ? "chip good" : "chip bad", `${name} ${signed(value, decimal)}`);
  const rows = entries.map(({ item, score, channels, explanation }, place) => [
    el("div", "ranked", el("span", "hint", String(place + 1)), itemLabel(item, titles)),
    decimal(score),
    el("div", "chips", channels.map(chip)),
    explanation.because.length ? explanation.because.map((source) => el("div", "", itemLink(source, titles))) : "–",
    el("div", "chips", Object.entries(explanation.contributions).map(term)),
  ]);
  const headings = [
    "Item",
    ["Score", scoreMeaning],
    ["Channels", "What offered it"],
    ["Because of", "The items that raised it"],
    ["Largest terms", "What raised or lowered the score most"],
  ];
  return [table(headings, rows, "The list is empty.", "stack explained"), entries.length > 0 && glossary(entries)];
}

function glossary(entries) {
  const channels = [...new Set(entries.flatMap((entry) => entry.channels))].filter(channelMeaning);
  const terms = [...new Set(entries.flatMap((entry) => Object.keys(entry.explanation.contributions)))]
    .filter(termMeaning)
    .sort();
  return el(
    "details",
    "",
    el("summary", "", "What these channels and terms mean"),
    el(
      "div",
      "columns",
      pairs(channels.map((name) => [chip(name), channelMeaning(name)])),
      pairs(terms.map((name) => [name, termMeaning(name)])),
    ),
  );
}
