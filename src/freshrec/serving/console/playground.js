// The playground: a new user, whose clicks on the page change their list.
import { call } from "./api.js";
import { byId, chip, duration, el, fill, hint } from "./view.js";

const SIZE = 8;
const TIMEOUT_MS = 10_000;
let user, shown, titles, busy;

const ask = () => call("v1/recommend", { user, n: SIZE, fields: ["title", "category"], explain: true });

function begin() {
  user = `playground-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
  [shown, titles] = [[], new Map()];
  fill("visitor", user);
  fill("took", "Click an item.");
}

function draw(entries) {
  const before = shown;
  shown = entries.map((entry) => entry.item);
  const cards = entries.map((entry, place) => card(entry, before.length ? before.indexOf(entry.item) : place, place));
  fill("offers", cards.length ? cards : hint("There is nothing to recommend yet. Send some events."));
  return shown.filter((item) => !before.includes(item)).length;
}

function card({ item, fields = {}, channels, explanation }, was, place) {
  titles.set(item, String(fields.title ?? item));
  const because = explanation.because[0];
  const move = was < 0 ? "new" : was > place ? `up ${was - place}` : was < place ? `down ${place - was}` : "";
  const button = el(
    "button",
    was < 0 ? "offer new" : "offer",
    el("span", "topline", el("span", "", String(fields.category ?? item)), el("b", "", move)),
    el("strong", "", titles.get(item)),
    because && el("small", "", `because of “${titles.get(because) ?? because}”`),
    el("span", "chips", channels.map(chip)),
  );
  button.dataset.item = item;
  button.addEventListener("click", () => unlessBusy(() => sendClick(item)));
  return button;
}

// A clicked item is seen and leaves the list, which tells when the click has got through Kafka and a worker.
async function sendClick(item) {
  const started = performance.now();
  await call("v1/events", { type: "click", user, item });
  while (performance.now() - started < TIMEOUT_MS) {
    const { items } = await ask();
    if (!items.some((entry) => entry.item === item)) {
      const took = duration((performance.now() - started) / 1000);
      return fill("took", el("b", "", took), ` from the click to this list; ${draw(items)} of ${items.length} are new`);
    }
    await new Promise((resolve) => setTimeout(resolve, 2 + (performance.now() - started) / 10));
  }
  fill("took", "The click was taken, but has not shown yet. Is a worker running?");
}

async function unlessBusy(work) {
  if (busy) return;
  busy = true;
  await work().catch((error) => fill("took", error.message));
  busy = false;
}

export async function offerFirstList() {
  if (!shown.length) await unlessBusy(async () => draw((await ask()).items));
}

export function startPlayground() {
  begin();
  byId("restart").addEventListener("click", () =>
    unlessBusy(async () => {
      begin();
      draw((await ask()).items);
    }),
  );
}
