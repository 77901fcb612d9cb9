// The playground: a new user, whose clicks on the page change their list.
import { call, preview } from "./api.js";
import { duration, exact } from "./format.js";
import { link } from "./router.js";
import { follow } from "./status.js";
import { chip, el, fill, heading, hint } from "./view.js";

const SIZE = 8;
const TIMEOUT_MS = 10_000;
const titles = new Map();
const newUser = () => `playground-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
let user = newUser();

const ask = async () => (await preview({ fields: ["title", "category"] }, user, { n: SIZE, explain: true })).items;

export function playgroundPage(_, signal) {
  const [offers, took] = [el("div", { id: "offers" }), el("p", { id: "took", role: "status" })];
  const visitor = el("span", { id: "visitor" });
  let shown = [];
  let busy = false;

  async function unlessBusy(work) {
    if (busy) return;
    busy = true;
    await work().catch((error) => fill(took, error.message));
    busy = false;
  }

  function draw(entries) {
    const [before, focused] = [shown, [...offers.children].indexOf(document.activeElement)];
    shown = entries.map((entry) => entry.item);
    // The second click of a double click would fall on whichever item has taken the first one's place.
    const onClick = (item) => (event) => event.detail > 1 || unlessBusy(() => sendClick(item));
    const cards = entries.map((entry, place) =>
      offer(entry, before.length ? before.indexOf(entry.item) : place, place, onClick(entry.item)),
    );
    fill(offers, cards.length ? cards : hint("There is nothing to recommend yet. Send some events, or start again."));
    cards[Math.min(focused, cards.length - 1)]?.focus();
    return shown.filter((item) => !before.includes(item)).length;
  }

  // A clicked item is seen and leaves the list, which tells when the click has got through Kafka and a worker.
  async function sendClick(item) {
    const started = performance.now();
    await call("POST", "events", { type: "click", user, item });
    while (performance.now() - started < TIMEOUT_MS) {
      const entries = await ask();
      if (!entries.some((entry) => entry.item === item)) {
        const time = el("b", "", duration((performance.now() - started) / 1000));
        return fill(took, time, ` from the click to this list; ${draw(entries)} of ${entries.length} are new`);
      }
      await new Promise((resolve) => setTimeout(resolve, 2 + (performance.now() - started) / 10));
    }
    fill(took, "The click was taken, but has not shown yet. Is a worker running?");
  }

  async function begin() {
    shown = [];
    draw(await ask());
    fill(took, shown.length > 0 && "Click an item.");
  }

  async function restart() {
    user = newUser();
    fill(visitor, link("user", { id: user }, user));
    await begin();
  }

  fill(visitor, link("user", { id: user }, user));
  follow(signal, () => shown.length || unlessBusy(begin));
  const again = el("button", { class: "quiet", onclick: () => unlessBusy(restart) }, "Start again");
  return [
    heading(
      "Playground",
      ["Click items and watch the list follow. Each click is a real event, from the user ", visitor, "."],
      again,
    ),
    el("section", "card", took, offers),
  ];
}

function offer({ item, fields = {}, channels, explanation }, was, place, onclick) {
  titles.set(item, exact(fields.title ?? item));
  const because = explanation.because[0];
  const move = was < 0 ? "new" : was > place ? `up ${was - place}` : was < place ? `down ${place - was}` : "";
  return el(
    "button",
    { class: was < 0 ? "offer new" : "offer", "data-item": item, onclick, onkeydown: ignoreRepeats },
    el("span", "topline", el("span", "", [fields.category ?? item].flat().map(exact).join(", ")), el("b", "", move)),
    el("strong", "", titles.get(item)),
    because && el("small", "", `because of “${titles.get(because) ?? because}”`),
    el("span", "chips", channels.map(chip)),
  );
}

// A held Enter key would click on and on.
function ignoreRepeats(event) {
  if (event.repeat && event.key === "Enter") event.preventDefault();
}
