// The form of a scenario's definition. Keys that it has no controls for are kept as they are.
import { filterForm } from "./filter_form.js";
import { exact } from "./format.js";
import {
  checkbox,
  field,
  group,
  input,
  itemInput,
  numberIn,
  numberInput,
  rows,
  select,
  suggestions,
  ticked,
} from "./forms.js";
import { status } from "./status.js";
import { channelMeaning } from "./terms.js";
import { el, hint } from "./view.js";

const SHARE = { min: 0, max: 1, step: "any" };
const isEmpty = (value) => value == null || value === "" || (typeof value === "object" && !Object.keys(value).length);

// `fields` is as for `filterForm`.
export function scenarioForm(definition, fields) {
  const filter = filterForm(definition.filter ?? {}, fields);
  const boosts = rows(definition.boosts ?? [], (boost) => boostRow(boost, fields), "boost");
  const pins = rows(definition.pins ?? [], pinRow, "pin");
  const excluded = rows(definition.exclude ?? [], excludedRow, "item");
  const caps = rows(Object.entries(definition.at_most ?? {}), (cap) => capRow(cap, fields), "limit");
  const n = numberInput(definition.n, { min: 0, max: 1000, placeholder: "10" });
  const objective = objectiveSelect(definition.objective);
  const diversity = numberInput(definition.diversity, { ...SHARE, placeholder: "0" });
  const freshShare = numberInput(definition.fresh_share, { ...SHARE, placeholder: "default" });
  const frequencyCap = frequencyCapForm(definition.frequency_cap);
  const channels = channelsForm(definition.channels ?? []);

  function read() {
    const edited = {
      n: numberIn(n),
      objective: objective.value,
      filter: filter.read(),
      boosts: boosts.read(),
      pins: pins.read(),
      exclude: excluded.read(),
      at_most: Object.fromEntries(caps.read()),
      diversity: numberIn(diversity),
      fresh_share: numberIn(freshShare),
      frequency_cap: frequencyCap.read(),
      channels: channels.read(),
    };
    return Object.fromEntries(Object.entries({ ...definition, ...edited }).filter(([, value]) => !isEmpty(value)));
  }

  const kept = ["seen", "fields"].filter((key) => !isEmpty(definition[key]));
  const hasMore = ["exclude", "at_most", "diversity", "fresh_share", "frequency_cap", "channels"].some(
    (key) => !isEmpty(definition[key]),
  );
  const content = [
    el(
      "div",
      "pair",
      field("Length", n, "How many items, unless the site asks for another number."),
      field("Order by", objective, "What the list should bring most of."),
    ),
    group(
      "Filter",
      "Only items that meet it are listed. A time may be relative: published is at least -48h.",
      filter.element,
    ),
    group(
      "Boosts",
      "A boost multiplies the score of the items that meet its conditions. A factor below 1 lowers them.",
      boosts.element,
    ),
    group("Pins", "A pin holds a position for an item, provided that the item meets the filter.", pins.element),
    el(
      "details",
      { open: hasMore },
      el("summary", "", "More rules"),
      group("Excluded items", "These are never listed.", excluded.element),
      group(
        "Limits",
        "The most items on a page that share a value of a field, such as two of each brand.",
        caps.element,
      ),
      el(
        "div",
        "pair",
        field("Diversity", diversity, "From 0 to 1: how much unlike items are preferred."),
        field("Share of new items", freshShare, "From 0 to 1: the part of the list that tries out new items."),
      ),
      group("Frequency cap", "Leaves out an item that the user was shown so often and ignored.", frequencyCap.element),
      group("Channels", "The sources of candidates. With none ticked, the usual ones are used.", channels.element),
    ),
    kept.map((key) =>
      hint("Also set, and kept as it is: ", el("code", "", `${key}: ${JSON.stringify(definition[key])}`)),
    ),
  ];
  return { content, read };
}

function objectiveSelect(chosen) {
  const kinds = new Set([...status.configured.feedback_types.filter((kind) => kind !== "click"), chosen ?? "value"]);
  kinds.delete("value");
  return select(
    [["", "Clicks"], ["value", "Value, such as revenue"], ...[...kinds].map((kind) => [kind, `Feedback: ${kind}`])],
    chosen,
  );
}

function boostRow({ filter, factor } = { factor: 2 }, fields) {
  const conditions = filterForm(filter ?? {}, fields, !filter);
  const amount = numberInput(factor, { min: 0, step: "any", required: true });
  return {
    content: el("div", "boost", conditions.element, el("label", "inline", "Multiply the score by", amount)),
    read: () => ({ filter: conditions.read(), factor: numberIn(amount) }),
  };
}

// The form counts positions from 1, and the API from 0.
function pinRow(pin, before) {
  const { control, suggestions } = itemInput(pin && exact(pin.item), { "aria-label": "Pinned item", required: true });
  const position = numberInput((pin ? (pin.position ?? 0) : before) + 1, { min: 1, required: true });
  const evenIfSeen = checkbox(pin?.even_if_seen);
  return {
    content: [control, suggestions, el("label", "inline", "at position", position), ticked("even if seen", evenIfSeen)],
    read: () => ({
      item: control.value,
      position: numberIn(position) - 1,
      ...(evenIfSeen.checked && { even_if_seen: true }),
    }),
  };
}

function excludedRow(item = "") {
  const { control, suggestions } = itemInput(exact(item), { "aria-label": "Excluded item", required: true });
  return { content: [control, suggestions], read: () => control.value };
}

function capRow([name, most] = ["", 2], fields) {
  const amount = numberInput(most, { min: 1, required: true });
  const control = input(name, { placeholder: "field", required: true });
  const names = suggestions(control);
  names.offer([...fields.keys()].map((each) => [each]));
  return {
    content: [el("label", "inline", "At most", amount), el("label", "inline", "of each", control), names.element],
    read: () => [control.value, numberIn(amount)],
  };
}

function frequencyCapForm(cap) {
  const [times, within] = [
    numberInput(cap?.times, { min: 1 }),
    input(cap?.within ?? "1d", { size: 6, required: true }),
  ];
  const period = () => (within.value === String(cap?.within) ? cap.within : within.value);
  return {
    element: el(
      "div",
      "controls",
      el("label", "inline", "Times shown", times),
      el("label", "inline", "within", within),
    ),
    read: () => (times.value ? { times: numberIn(times), within: period() } : null),
  };
}

function channelsForm(chosen) {
  const boxes = new Map(status.configured.channels.map((name) => [name, checkbox(chosen.includes(name))]));
  const line = ([name, box]) => ticked([name, el("span", "hint", channelMeaning(name))], box);
  return {
    element: el("div", "ticks", [...boxes].map(line)),
    read: () => [...new Set([...chosen, ...boxes.keys()])].filter((name) => boxes.get(name)?.checked),
  };
}
