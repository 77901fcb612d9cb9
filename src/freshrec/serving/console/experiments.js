// Starting, reading and ending experiments.
import { call, definitions, pathOf } from "./api.js";
import { experimentResults } from "./experiment_results.js";
import { percent, sum } from "./format.js";
import { attempts, button, field, form, group, input, numberIn, numberInput, rows, select } from "./forms.js";
import { link, showPage } from "./router.js";
import { follow, panel, status } from "./status.js";
import { card, el, heading, hint, pill } from "./view.js";

const NAME_IN_USE =
  "That name is in use, or has results already. Results are kept by name, so each experiment needs a new one.";

const reported = () => status.variants.map((row) => row.experiment);

// The pairs are written in order, since the first is the baseline and an object would put numeric names first.
function store(name, weights) {
  const members = weights.map(([scenario, weight]) => `${JSON.stringify(scenario)}:${weight}`);
  return call("PUT", pathOf("experiments", name), `{${members.join(",")}}`);
}

export async function experimentsPage(_, signal) {
  const [experiments, scenarios] = await Promise.all([definitions("experiments"), definitions("scenarios")]);
  const [list, shown] = [el("div", "column optional"), new Set()];
  follow(signal, () => {
    for (const name of [...experiments.keys(), ...reported()]) {
      if (!shown.has(name)) list.append(experimentCard(name, experiments.get(name), signal));
      shown.add(name);
    }
  });
  return [
    heading("Experiments", "An experiment splits your users between scenarios, to find out which does best."),
    list,
    card({ id: "start" }, "Start an experiment", null, startForm([...scenarios.keys()])),
  ];
}

// `weights` is undefined for an experiment that only impressions have named.
function experimentCard(name, weights, signal) {
  const variants = Object.keys(weights ?? {});
  const [state, about] = describe(name, weights, variants);
  const results = panel(
    signal,
    (status) => status.variants.filter((row) => row.experiment === name),
    experimentResults,
  );
  return card(
    "experiment",
    [name ?? "No experiment named", " ", state],
    about,
    results,
    weights && controls(name, variants),
  );
}

function describe(name, weights, variants) {
  if (!weights)
    return [null, "It is not defined on this server. These results come from the impressions that your site sent."];
  const named = (variant) => link("scenario", { name: variant }, variant);
  if (variants.length === 1) {
    return [
      pill("ended"),
      [
        "Everyone gets ",
        named(variants[0]),
        ". Its figures keep growing, so they no longer compare fairly with the rest.",
      ],
    ];
  }
  const total = sum(Object.values(weights));
  const split = variants.map((variant, place) => [
    place ? ", " : "",
    named(variant),
    ` ${percent(weights[variant] / total)}`,
  ]);
  const query = el("code", "", `/v1/recommend?${new URLSearchParams({ scenario: name })}`);
  return [pill("running", "good"), ["Users are split: ", split, ". Your site asks for it with ", query, "."]];
}

function controls(name, variants) {
  const outcome = el("div", "");
  const attempt = attempts(outcome);
  const change = (question, work) => attempt(async () => confirm(question) && work().then(showPage));
  if (variants.length > 1) {
    const winner = select([["", "Choose a scenario"], ...variants.map((each) => [each, each])], "", { required: true });
    const end = () =>
      change(`End ${name}, and give ${winner.value} to everyone?`, () => store(name, [[winner.value, 1]]));
    return [
      form("line footer", end, field("End it, and give everyone", winner), el("button", "quiet", "End experiment")),
      outcome,
    ];
  }
  if (status.configured.experiments.includes(name)) return null; // deleting would bring back the config's split
  const remove = () =>
    change(`Delete ${name}? Queries that still name it will fail.`, () => call("DELETE", pathOf("experiments", name)));
  return [el("div", "line footer", button("Delete experiment", remove)), outcome];
}

function startForm(scenarios) {
  if (scenarios.length < 2)
    return hint("An experiment needs two scenarios. ", link("scenarios", {}, "Create and publish them first"), ".");
  const [name, outcome] = [input("", { required: true }), el("div", "")];
  function variantRow(_, place) {
    const scenario = select(
      scenarios.map((each) => [each, each]),
      scenarios[place],
      { "aria-label": "Scenario" },
    );
    const weight = numberInput(50, { min: 0, step: "any", required: true });
    return {
      content: [scenario, el("label", "inline", "Weight", weight)],
      read: () => [scenario.value, numberIn(weight)],
    };
  }
  const variants = rows([null, null], variantRow, "variant");
  async function start() {
    const weights = variants.read();
    const inUse = [...scenarios, ...(await definitions("experiments")).keys(), ...reported()];
    if (inUse.includes(name.value)) throw new Error(NAME_IN_USE);
    if (new Set(weights.map(([each]) => each)).size < Math.max(weights.length, 2))
      throw new Error("Choose two or more scenarios, each once.");
    await store(name.value, weights);
    await showPage();
  }
  const attempt = attempts(outcome);
  return form(
    "narrow",
    () => attempt(start),
    field(
      "Name",
      name,
      "Your site asks for this name in place of a scenario's, and puts the reply's variant and request on each impression.",
    ),
    group(
      "Variants",
      "The first is the baseline, which the others are compared with. Users are split in proportion to the weights.",
      variants.element,
    ),
    outcome,
    el("button", "", "Start experiment"),
  );
}
