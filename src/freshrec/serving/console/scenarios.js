// The list of scenarios, and the page that edits, previews, publishes and restores one.
import { call, definitions, get, ifFound, parse, pathOf, preview, titles } from "./api.js";
import { moment, plural } from "./format.js";
import { attempts, button, field, form, input, select } from "./forms.js";
import { itemLabel } from "./lists.js";
import { go, link, showPage } from "./router.js";
import { scenarioForm } from "./scenario_form.js";
import { status } from "./status.js";
import { card, debounced, el, fill, filler, heading, hint, pill, table } from "./view.js";

const MOST_PREVIEWED = 50;
const CHANGED_MEANWHILE =
  "Someone has changed this scenario since you began. Publish again to replace their version, or discard your changes to see it.";
let news; // what the last change did, for the page that follows it
let previewUser = "";

// A draft outlasts a visit to another page. It holds the `definition` so far, and the live one that it is `basedOn`.
const draftKey = (name) => `freshrec-draft ${name}`;
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

function summary({ n, objective, filter, boosts, pins, ...rest }) {
  const parts = [
    n != null && plural(n, "item"),
    objective && `ordered by ${objective}`,
    Object.keys(filter ?? {}).length > 0 &&
      `filter on ${Object.keys(filter)
        .map((key) => (/^\$(or|and)$/.test(key) ? "several conditions" : key))
        .join(", ")}`,
    boosts?.length > 0 && plural(boosts.length, "boost"),
    pins?.length > 0 && plural(pins.length, "pin"),
    ...Object.keys(rest).map((key) => key.replace("_", " ")),
  ];
  return parts.filter(Boolean).join(" · ") || "No rules";
}

function takeNews() {
  const text = news;
  news = null;
  return text && el("p", { class: "success", role: "status" }, text);
}

export async function scenariosPage() {
  const [scenarios, experiments] = await Promise.all([definitions("scenarios"), definitions("experiments")]);
  const rows = [...scenarios].map(([name, definition]) => [
    [link("scenario", { name }, name), " ", sessionStorage.getItem(draftKey(name)) && pill("draft", "note")],
    summary(definition),
    [...experiments]
      .filter(([, weights]) => Object.hasOwn(weights, name))
      .map(([each]) => each)
      .join(", ") || "–",
  ]);
  const name = input("", { required: true, pattern: "[^\\/]*[^\\/. ][^\\/]*", title: "A name has no slash." });
  const from = select([["", "No rules"], ...[...scenarios.keys()].map((each) => [each, `A copy of ${each}`])]);
  const outcome = el("div", "");
  async function create() {
    if (scenarios.has(name.value) || experiments.has(name.value))
      throw new Error("A scenario or an experiment has that name already.");
    go("scenario", { name: name.value, from: from.value });
  }
  return [
    heading(
      "Scenarios",
      "A scenario is a named set of rules for one place on your site, such as the home page. The site asks for it by name.",
    ),
    takeNews(),
    card(
      { id: "scenarios" },
      "Live scenarios",
      null,
      table(["Name", "Rules", "In experiments"], rows, "There is none yet.", "stack"),
    ),
    card(
      "",
      "New scenario",
      "Nothing changes on your site until you publish it.",
      form(
        "line",
        () => attempts(outcome)(create),
        field("Name", name),
        field("Start from", from),
        el("button", "", "Create"),
      ),
      outcome,
    ),
  ];
}

export async function scenarioPage({ name = "", from }) {
  if (!name) throw new Error("The address needs a name.");
  const path = pathOf("scenarios", name);
  const [scenarios, { versions }, { fields }] = await Promise.all([
    definitions("scenarios"),
    get(`${path}/versions`),
    get("fields"),
  ]);
  const [live, known] = [scenarios.get(name) ?? null, new Map(Object.entries(fields))];
  const draft = parse(sessionStorage.getItem(draftKey(name)) ?? "null");
  const editor = scenarioForm(draft?.definition ?? live ?? scenarios.get(from) ?? {}, known);
  const unedited = live && scenarioForm(live, known).read();
  let basedOn = draft ? draft.basedOn : live;

  const [state, outcome] = [el("span", { id: "draft-state" }), el("div", "", takeNews())];
  const attempt = attempts(outcome);
  const discard = button("Discard changes", () => reload("Your changes were discarded."));
  const rules = form({ id: "rules", class: "card half" }, () => attempt(publish), editor.content);
  // Enter in a field would otherwise publish a rule that is half written.
  rules.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && event.target.matches("input, select") && event.preventDefault(),
  );
  rules.append(el("div", "actions", outcome, el("button", { id: "publish" }, "Publish"), discard, state));

  function reload(message) {
    sessionStorage.removeItem(draftKey(name));
    news = message;
    return showPage();
  }

  async function publish() {
    const [expected, current] = [basedOn, await ifFound(get(path))];
    basedOn = current;
    if (!same(expected, current)) throw new Error(CHANGED_MEANWHILE);
    await call("PUT", path, editor.read());
    await reload("Published. Your site gets this version now.");
  }

  async function restore({ version, definition }) {
    await call("PUT", path, definition);
    await reload(`Version ${version} is live again.`);
  }

  const inConfig = status.configured.scenarios.includes(name);
  async function remove() {
    if (!inConfig && !confirm(`Delete ${name}? Queries that name it will fail.`)) return;
    await call("DELETE", path);
    await reload(
      inConfig ? "The version in the config file is live again." : "Deleted. You can restore a version below.",
    );
  }

  function noteChange() {
    const changed = !same(editor.read(), unedited);
    fill(
      state,
      changed ? pill(live ? "Changes not published" : "Not published", "note") : pill("Same as live", "good"),
    );
    discard.hidden = !changed;
    return changed;
  }

  const comparison = previewCard(live, () => rules.checkValidity() && editor.read());
  rules.addEventListener("input", () => {
    fill(outcome);
    if (noteChange()) sessionStorage.setItem(draftKey(name), JSON.stringify({ definition: editor.read(), basedOn }));
    else sessionStorage.removeItem(draftKey(name));
    comparison.refreshSoon();
  });
  noteChange();

  const isStored = versions.at(-1)?.definition != null;
  const removal =
    isStored &&
    button(inConfig ? "Go back to the config file's version" : "Delete this scenario", () => attempt(remove));
  return [
    heading(
      ["Scenario ", el("em", "", name)],
      ["Your site gets it with ", el("code", "", `/v1/recommend?${new URLSearchParams({ scenario: name })}`), "."],
    ),
    rules,
    el(
      "div",
      "half column",
      comparison.element,
      card(
        { id: "versions" },
        "Versions",
        "Restoring a version publishes it again.",
        versionsTable(versions, (version) => attempt(() => restore(version))),
        removal,
      ),
    ),
  ];
}

function versionsTable(versions, restore) {
  const action = (each) =>
    each === versions.at(-1) ? pill("live", "good") : button(`Restore version ${each.version}`, () => restore(each));
  const row = (each) => [
    [`Version ${each.version}`, el("small", "", moment(each.time))],
    each.definition ? summary(each.definition) : "Removed",
    each.definition && action(each),
  ];
  return table(["", "", ""], versions.map(row).reverse(), "No version has been published here yet.", "stack plain");
}

// `readDraft` gives false while the form is incomplete.
function previewCard(live, readDraft) {
  const [user, lists] = [input(previewUser, { placeholder: "a new visitor" }), el("div", { id: "preview" })];
  const show = filler(lists);
  const refresh = () => show(compare(live, readDraft(), (previewUser = user.value)));
  const refreshSoon = debounced(refresh);
  user.addEventListener("input", refreshSoon);
  refresh();
  const controls = form("line", refresh, field("Preview for user", user), el("button", "quiet", "Refresh"));
  return {
    element: card("", "Preview", "It follows the form. Nothing is stored or counted.", controls, lists),
    refreshSoon,
  };
}

async function compare(live, draft, user) {
  if (!draft) return hint("Fill in the marked fields to see a preview.");
  const listOf = (definition) => preview(definition, user, { n: Math.min(definition.n ?? 10, MOST_PREVIEWED) });
  const [before, after] = await Promise.all([live && listOf(live), listOf(draft)]);
  const [was, now] = [before, after].map((list) => list?.items.map((entry) => entry.item));
  const known = await titles([...(was ?? []), ...now]);
  function move(item, place) {
    const old = was?.indexOf(item) ?? place;
    if (after.items[place].channels.includes("pinned")) return pill("pinned", "good");
    return old < 0
      ? pill("new", "good")
      : old !== place && pill(old > place ? `up ${old - place}` : `down ${place - old}`);
  }
  const column = (id, title, items, mark, whenEmpty) =>
    el(
      "div",
      { id },
      el("h3", "", title),
      items?.length
        ? el(
            "ol",
            "",
            items.map((item, place) => el("li", "", itemLabel(item, known), mark(item, place))),
          )
        : hint(whenEmpty),
    );
  const absent = (draft.pins ?? []).map((pin) => pin.item).filter((item) => !now.includes(item));
  return [
    user && !after.known_user ? hint("This user has no history, so the lists are those of a new visitor.") : null,
    absent.map((item) =>
      el(
        "p",
        "banner note",
        `The pinned item “${item}” is not listed. It may be unknown, hidden, filtered out, seen by this user, or pinned beyond the list's end.`,
      ),
    ),
    el(
      "div",
      "compare",
      column(
        "live-list",
        "Live",
        was,
        (item) => !now.includes(item) && pill("leaves", "bad"),
        live ? "The list is empty." : "Not published yet.",
      ),
      column("draft-list", "With your changes", now, move, "No item meets these rules."),
    ),
  ];
}
