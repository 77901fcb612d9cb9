// The check of the site's integration, and the events that were rejected.
import { get } from "./api.js";
import { moment, plural } from "./format.js";
import { every, panel } from "./status.js";
import { card, el, failure, fill, heading, hint, pill, prose } from "./view.js";

const REFRESH_SECONDS = 5;
const EXAMPLES = 3;
const STATUSES = { warning: ["Needs attention", "note"], unknown: ["No data yet", ""], ok: ["Fine", "good"] };
const KINDS = new Map([
  ["json", "Not valid JSON"],
  ["engine", "The engine failed on the event"],
]);

export function checksPage(_, signal) {
  const checks = el("div", { id: "checks" });
  let drawn;
  every(REFRESH_SECONDS, signal, async () => {
    const answer = await get("checks").catch((error) => error);
    const text = answer.message ?? JSON.stringify(answer);
    if (text !== drawn) fill(checks, answer.checks ? findings(answer.checks) : failure(answer));
    drawn = text;
  });
  return [
    heading("Checks", "Whether your site sends what freshrec needs in order to learn."),
    card("", "Integration", null, checks),
    card(
      { id: "rejections" },
      "Rejected events",
      "An invalid event is dropped, and the rest of its batch is taken. They are counted by the key at fault.",
      panel(signal, ({ rejected, rejections }) => [rejected, rejections], rejections),
    ),
  ];
}

function findings(checks) {
  const title = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
  return Object.entries(STATUSES).map(([status, [text, tone]]) =>
    checks
      .filter((check) => check.status === status)
      .map(({ name, finding, advice }) => {
        const todo = status !== "ok" && advice ? el("p", "", el("b", "", "What to do: "), prose(advice)) : null;
        return el(
          "div",
          "finding",
          pill(text, tone),
          el("div", "", el("h3", "", title(name)), el("p", "", prose(finding)), todo),
        );
      }),
  );
}

function rejections([counts, latest]) {
  const kinds = Object.entries(counts).sort((a, b) => b[1] - a[1]);
  if (!kinds.length) return el("p", "", "No event has been rejected.");
  const example = ({ reason, excerpt, time, place }) =>
    el("div", "rejection", el("p", "", reason), el("pre", "", excerpt), hint(`${moment(time)}, from ${place}`));
  return kinds.map(([kind, n]) => {
    const own = latest.filter((each) => each.reason.split(":")[0] === kind).slice(0, EXAMPLES);
    const title = el("h3", "", KINDS.get(kind) ?? ["Wrong or missing ", el("code", "", kind)]);
    const examples = own.length
      ? own.map(example)
      : hint("None of these is among the latest rejections, which are kept.");
    return el("div", "finding", pill(plural(n, "event"), "bad"), el("div", "", title, examples));
  });
}
