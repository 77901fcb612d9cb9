// One user or item: what is known of it, and its list explained.
import { call, titles } from "./api.js";
import { byId, chip, decimal, el, details, fill, hint, moment, table } from "./view.js";

const SHOWN = 10;
let latest;

const part = (title, ...content) => el("div", "", el("h3", "", title), ...content);

function link(item, titleOf) {
  if (item == null) return "(no longer in the catalogue)";
  const button = el("button", "link", titleOf(item));
  button.addEventListener("click", () => find("item", item));
  return button;
}

function explained(entries, titleOf) {
  const term = ([name, value]) => el("span", "chip", `${name} ${value > 0 ? "+" : ""}${decimal(value)}`);
  const rows = entries.map(({ item, score, channels, explanation }) => [
    [link(item, titleOf), el("div", "chips", channels.map(chip))],
    decimal(score),
    explanation.because.map((source) => el("div", "", link(source, titleOf))),
    el("div", "chips", Object.entries(explanation.contributions).map(term)),
  ]);
  return table(["Item", "Score", "Because of", "Largest terms"], rows, "The list is empty.");
}

function counted(counts) {
  const pairs = Object.entries(counts).slice(0, 5);
  return pairs.map(([name, amount]) => `${name} ${decimal(amount)}`);
}

function userParts({ fields, history, profile }, titleOf) {
  const rows = history.map((each) => [link(each.item, titleOf), each.type, moment(each.time)]);
  const windows = Object.entries(profile).map(([window, bucket]) => {
    const byField = Object.entries(bucket.fields).map(([name, counts]) => [name, counted(counts)]);
    return [window, { activity: counted(bucket.activity), ...Object.fromEntries(byField) }];
  });
  return [
    el("div", "", part("Fields", details(fields)), part("Latest feedback", table(["Item", "Type", "When"], rows, "None."))),
    part("Profile", details(Object.fromEntries(windows))),
  ];
}

function itemParts({ fields, counts, neighbours }, titleOf) {
  const rows = neighbours.map((each) => [link(each.item, titleOf), decimal(each.similarity)]);
  return [
    el("div", "", part("Fields", details(fields)), part("Lifetime counts", details(counts))),
    part("Neighbours", table(["Item", "Similarity"], rows, "None yet.")),
  ];
}

async function describe(what, name) {
  const found = await call(`v1/${what}?${new URLSearchParams({ [what]: name })}`);
  const [route, title, parts] =
    what === "user" ? ["recommend", "Their list now", userParts] : ["similar", "Similar items", itemParts];
  const { items } = await call(`v1/${route}`, { [what]: name, n: SHOWN, explain: true });
  const history = found.history?.slice(-SHOWN).reverse() ?? [];
  const neighbours = found.neighbours?.slice(0, SHOWN) ?? [];
  const named = [...items, ...history, ...neighbours].flatMap((each) => [each.item ?? [], each.explanation?.because ?? []]);
  const titleOf = await titles(named.flat());
  return [el("div", "columns", parts({ ...found, history, neighbours }, titleOf)), part(title, explained(items, titleOf))];
}

async function find(what, name) {
  [byId("what").value, byId("name").value] = [what, name];
  const asked = (latest = describe(what, name).catch((error) => hint(error.message)));
  const content = await asked;
  if (asked === latest) fill("found", content);
}

export function startLookup() {
  byId("find").addEventListener("submit", (event) => {
    event.preventDefault();
    find(byId("what").value, byId("name").value);
  });
}
