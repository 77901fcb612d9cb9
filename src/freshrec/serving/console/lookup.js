// Finding a user or an item, what is known of it, and why a list is what it is.
import { call, definitions, get, ifFound, preview, titles } from "./api.js";
import { decimal, exact, moment } from "./format.js";
import { field, form, input, itemInput, select } from "./forms.js";
import { explainedList, itemLabel, itemLink, itemsIn } from "./lists.js";
import { go, link } from "./router.js";
import { card, copyable, details, el, failure, heading, hint, pairs, pill, prose, table } from "./view.js";

const SHOWN = 10;
const PROFILE_VALUES = 5;

export async function lookupPage({ q = "" }) {
  const text = input(q, { id: "search", type: "search", required: true, autofocus: true });
  return [
    heading("Look up", "Find a user by their id, or an item by its id or title."),
    el(
      "section",
      "card",
      form(
        "line",
        () => go("lookup", { q: text.value }),
        field("User id, item id or title", text),
        el("button", "", "Find"),
      ),
    ),
    q ? card({ id: "found" }, "Results", null, await matches(q).catch(failure)) : null,
  ];
}

async function matches(text) {
  const noSuchId = (error) => (error.status === 400 ? null : error); // the text may be too long for an id
  const [user, { items }] = await Promise.all([
    ifFound(get("user", { user: text })).catch(noSuchId),
    get("titles", { text }),
  ]);
  const known = new Map(items.map(({ item, title }) => [item, title]));
  return [
    el("h3", "", "User"),
    user instanceof Error
      ? failure(user)
      : user
        ? el("p", "", link("user", { id: text }, text))
        : hint("No user has this id."),
    el("h3", "", "Items"),
    items.length
      ? el(
          "ul",
          "found",
          items.map(({ item }) => el("li", "", itemLabel(item, known))),
        )
      : hint("No item has this in its id or title."),
  ];
}

export async function userPage({ id = "", scenario = "", why = "" }) {
  const [found, scenarios] = await Promise.all([ifFound(get("user", { user: id })), definitions("scenarios")]);
  const { fields = {}, history = [], profile = {} } = found ?? {};
  if (scenario && !scenarios.has(scenario)) throw new Error(`There is no scenario named “${scenario}”.`);
  const { items } = await preview(scenarios.get(scenario) ?? {}, id, { explain: true });
  const latest = history.slice(-SHOWN).reverse();
  const known = await titles([...itemsIn(items), ...latest.map((each) => each.item)]);

  const chosen = select([["", "No scenario"], ...[...scenarios.keys()].map((name) => [name, name])], scenario, {
    id: "scenario",
  });
  const asked = itemInput(why, { id: "why" });
  const ask = () => go("user", { id, scenario: chosen.value, why: asked.control.value });
  chosen.addEventListener("change", ask);
  const feedback = latest.map((each) => [itemLabel(each.item, known), each.type, moment(each.time)]);
  return [
    heading(
      ["User ", copyable(id)],
      found ? null : "Nothing is known of this user, so their list is that of a new visitor.",
    ),
    card(
      { id: "list" },
      "Their list now",
      null,
      form(
        "line",
        ask,
        field("Scenario", chosen),
        field("Why is this item not in it?", asked.control),
        asked.suggestions,
        el("button", { id: "explain", class: "quiet" }, "Explain"),
      ),
      why ? el("div", { id: "reason", role: "status" }, await reason(id, scenario, why).catch(failure)) : null,
      explainedList(items, known),
    ),
    card({ id: "history", class: "half" }, "Latest feedback", null, table(["Item", "Type", "When"], feedback, "None.")),
    el(
      "div",
      "half column",
      card(
        { id: "profile" },
        "Profile",
        "The tags of the items that they liked in each period, strongest first.",
        Object.entries(profile).map(period),
      ),
      fieldsCard(fields),
    ),
  ];
}

// `text` is an id, or else a title.
async function reason(user, scenario, text) {
  const { items } = await get("titles", { text });
  const match =
    items.find((each) => each.item === text) ?? items.find((each) => each.title?.toLowerCase() === text.toLowerCase());
  const { item, listed, message } = await call("POST", "why", {
    user,
    scenario: scenario || null,
    item: match?.item ?? text,
  });
  const named = match ? itemLink(item, new Map([[item, match.title]])) : item;
  return el(
    "p",
    "banner",
    pill(listed ? "In the list" : "Not in the list", listed ? "good" : "note"),
    " ",
    el("b", "", named),
    el("br"),
    prose(message),
  );
}

// They are sorted here because JavaScript puts an object's numeric keys first, whatever order they came in.
function strongest(amounts) {
  const sorted = Object.entries(amounts)
    .sort((a, b) => b[1] - a[1])
    .slice(0, PROFILE_VALUES);
  return el(
    "span",
    "chips",
    sorted.map(([name, amount]) => el("span", "value", name, " ", el("span", "hint", decimal(amount)))),
  );
}

function period([window, { activity, fields }]) {
  const lines = [["feedback", activity], ...Object.entries(fields)].map(([name, amounts]) => [
    name,
    strongest(amounts),
  ]);
  return el(
    "div",
    "period",
    el("h3", "", `Last ${window}`),
    Object.keys(activity).length ? pairs(lines) : hint("No feedback."),
  );
}

function fieldsCard(fields) {
  return card(
    { id: "fields" },
    "Fields",
    "As your site sent them.",
    Object.keys(fields).length ? details(fields) : el("p", "", "None."),
  );
}

export async function itemPage({ id = "", similar }) {
  const found = await ifFound(get("item", { item: id }));
  if (!found)
    return heading(["Item ", copyable(id)], "This item is unknown. No event has named it, or it was deleted.");
  const { fields, counts, first_seen, neighbours } = found;
  const known = await titles(neighbours.map((each) => each.item));
  const rows = neighbours.map((each) => [itemLabel(each.item, known), decimal(each.similarity)]);
  const user = input("", { required: true });
  return [
    heading(exact(fields.title ?? id), [
      "Item ",
      copyable(id),
      ` First seen ${moment(first_seen)}. `,
      fields.hidden ? pill("hidden", "bad") : null,
    ]),
    el(
      "div",
      "half column",
      fieldsCard(fields),
      card(
        { id: "counts" },
        "Lifetime counts",
        "The events that have named it.",
        Object.keys(counts).length ? details(counts) : el("p", "", "None yet."),
      ),
      card(
        "",
        "Is it in a user's list?",
        null,
        form(
          "line",
          () => go("user", { id: user.value, why: id }),
          field("User id", user),
          el("button", "quiet", "Explain"),
        ),
      ),
    ),
    card(
      { id: "neighbours", class: "half" },
      "Neighbours",
      "The items that the same users took, most similar first.",
      table(["Item", "Similarity"], rows, "None yet."),
    ),
    card(
      { id: "similar" },
      "Similar items",
      "The list that your site gets from /v1/similar. Showing it counts as a query.",
      similar ? await similarList(id).catch(failure) : link("item", { id, similar: "1" }, "Show the list"),
    ),
  ];
}

async function similarList(item) {
  const { items } = await call("POST", "similar", { item, explain: true });
  return explainedList(items, await titles(itemsIn(items)), "How alike it is");
}
