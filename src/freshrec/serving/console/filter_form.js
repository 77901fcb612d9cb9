// The form of one filter.
import { parse } from "./api.js";
import { filterOfRow, OPERATORS, toAnyRows, toFilter, toRows } from "./filters.js";
import { exact } from "./format.js";
import { button, input, rows, select, suggestions } from "./forms.js";
import { el, fill } from "./view.js";

const SEVERAL = ["is", "not", "all"]; // the operators that take more than one value

// `fields` maps each field of the catalogue to its common values.
export function filterForm(filter, fields, startWithBlankRow = false) {
  const anyRows = toAnyRows(filter);
  const initial = startWithBlankRow ? [undefined] : (anyRows ?? toRows(filter));
  const conditions = rows(initial, (row) => (row?.json ? jsonRow(row) : conditionRow(row, fields)), "condition");
  const modes = [
    ["all", "All of these must hold"],
    ["any", "Any of these must hold"],
  ];
  const mode = select(modes, anyRows ? "any" : "all", { "aria-label": "Which conditions must hold", class: "mode" });
  function read() {
    const given = conditions.read();
    return mode.value === "any" && given.length > 1 ? { $or: given.map(filterOfRow) } : toFilter(given);
  }
  return { element: el("div", "filter", mode, conditions.element), read };
}

// Text that is written just as JSON would write a number or a boolean is one.
function typed(text) {
  if (text === "true" || text === "false") return text === "true";
  return Number.isFinite(Number(text)) && String(Number(text)) === text ? Number(text) : text;
}

function conditionRow({ field = "", operator = "is", values = [""] } = {}, fields) {
  const name = input(field, { "aria-label": "Field", placeholder: "field", required: true });
  const test = select(Object.entries(OPERATORS), operator, { "aria-label": "Test" });
  const [names, common] = [suggestions(name), suggestions(input())];
  const stored = new Map(values.map((value) => [exact(value), value])); // a value that is not edited keeps its type
  const valueInput = (value, place) =>
    input(exact(value), {
      "aria-label": "Value",
      placeholder: "value",
      list: common.element.id,
      required: !place && field === "",
    });
  const inputs = el("span", "values", values.map(valueInput));
  const more = button("+ value", () => inputs.appendChild(valueInput("", 1)).focus(), "add");

  function adjust() {
    common.offer((fields.get(name.value) ?? []).map((value) => [value]));
    more.hidden = !SEVERAL.includes(test.value);
    if (more.hidden && inputs.children.length > 1) fill(inputs, inputs.firstChild);
  }
  function read() {
    const texts = [...inputs.children]
      .map((each) => each.value)
      .filter((text) => text || (field !== "" && stored.has(text)));
    return { field: name.value, operator: test.value, values: texts.map((text) => stored.get(text) ?? typed(text)) };
  }
  names.offer([...fields.keys()].map((each) => [each]));
  for (const control of [name, test]) control.addEventListener("input", adjust);
  inputs.addEventListener("input", () => (inputs.firstChild.required = !read().values.length));
  adjust();
  return { content: [name, test, inputs, more, names.element, common.element], read };
}

function jsonRow({ json }) {
  const text = el(
    "textarea",
    { "aria-label": "A condition as JSON", rows: 2, spellcheck: "false" },
    JSON.stringify(json),
  );
  text.addEventListener("input", () => {
    try {
      if (!text.value.trimStart().startsWith("{")) throw new Error("It must start with {.");
      json = parse(text.value);
      text.setCustomValidity("");
    } catch (error) {
      text.setCustomValidity(`This is not a JSON object. ${error.message}`);
    }
  });
  return { content: text, read: () => ({ json }) };
}
