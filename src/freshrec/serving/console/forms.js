// Form controls.
import { get } from "./api.js";
import { debounced, el, failure, fill } from "./view.js";

let lastId = 0;
export const newId = () => `control-${++lastId}`;

export const input = (value, attributes = {}) => el("input", { value, autocomplete: "off", ...attributes });
export const numberInput = (value, attributes) => input(value, { type: "number", ...attributes });
export const checkbox = (checked) => el("input", { type: "checkbox", checked: Boolean(checked) });
export const numberIn = (control) => (control.value === "" ? undefined : Number(control.value));

// Each option is a value and its text.
export function select(options, chosen, attributes = {}) {
  return el(
    "select",
    attributes,
    options.map(([value, text]) => el("option", { value, selected: value === chosen }, text)),
  );
}

export function field(label, control, about) {
  control.id ||= newId();
  const meaning = about && el("small", { id: newId() }, about);
  if (meaning) control.setAttribute("aria-describedby", meaning.id);
  return el("div", "field", el("label", { for: control.id }, label), control, meaning);
}

export const ticked = (label, control) => el("label", "tick", control, label);
export const button = (text, onclick, classes = "quiet") =>
  el("button", { type: "button", class: classes, onclick }, text);
export const group = (title, about, ...content) =>
  el("fieldset", "", el("legend", "", title), about && el("p", "hint", about), content);

export function form(given, submit, ...content) {
  const element = el("form", given, content);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
  return element;
}

// Gives a function that does one change at a time, and shows its failure in `outcome`.
export function attempts(outcome) {
  let busy = false;
  return async (work) => {
    if (busy) return;
    busy = true;
    fill(outcome);
    await work().catch((error) => fill(outcome, failure(error)));
    busy = false;
  };
}

// A `datalist` for a control, which `offer` fills with pairs of a value and its label.
export function suggestions(control) {
  const element = el("datalist", { id: newId() });
  control.setAttribute("list", element.id);
  return {
    element,
    offer: (options) =>
      fill(
        element,
        options.map(([value, label]) => el("option", { value, label })),
      ),
  };
}

// A field for an item's id, which suggests items by their titles.
export function itemInput(value, attributes) {
  const control = input(value, { placeholder: "id, or type a title", ...attributes });
  const { element, offer } = suggestions(control);
  async function suggest() {
    const text = control.value;
    const { items } = await get("titles", { text }).catch(() => ({ items: [] }));
    if (text === control.value) offer(items.map(({ item, title }) => [item, title]));
  }
  control.addEventListener("input", debounced(suggest));
  return { control, suggestions: element };
}

// Rows that the user adds and removes. `make` takes a row's value, or none, and gives its `content` and its `read`.
export function rows(values, make, noun) {
  const [list, readers] = [el("div", "rows"), new Map()];
  const changed = () => list.dispatchEvent(new Event("input", { bubbles: true }));
  function add(value) {
    const { content, read } = make(value, readers.size);
    function remove() {
      readers.delete(row);
      row.remove();
      adder.focus();
      changed();
    }
    const remover = el(
      "button",
      { type: "button", class: "remove", "aria-label": `Remove this ${noun}`, onclick: remove },
      "×",
    );
    const row = el("div", "row", el("div", "controls", content), remover);
    readers.set(row, read);
    list.append(row);
    return row;
  }
  function addNew() {
    add().querySelector("input, select").focus();
    changed();
  }
  const adder = button(`Add ${/^[aeiou]/.test(noun) ? "an" : "a"} ${noun}`, addNew, "add");
  values.forEach((value) => add(value));
  return { element: el("div", "", list, adder), read: () => [...readers.values()].map((read) => read()) };
}
