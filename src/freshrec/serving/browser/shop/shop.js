// An example shop. On a site of your own, import the module from your freshrec server's address.
import { Freshrec } from "../static/freshrec.js";

const OPTIONS = { n: 6, fields: ["title", "category", "price"] };
const byId = (id) => document.getElementById(id);
const say = (text) => (byId("status").textContent = text);
const hues = new Map(); // by category
let latest = 0; // counts refreshes, so that a slow answer does not replace a newer one

// The shop's own server knows the customer by a cookie, and signs a token for them.
async function token() {
  const response = await fetch("token", { method: "POST" });
  if (!response.ok) throw new Error(`The shop gave no token: status ${response.status}`);
  return response.text();
}

const freshrec = new Freshrec({ token, onError: (error) => say(error.message) });

function book(entry, isNew) {
  const { title = entry.item, category = "", price } = entry.fields;
  const card = byId("book").content.firstElementChild.cloneNode(true);
  const part = (name) => card.querySelector(`.${name}`);
  card.dataset.item = entry.item;
  if (!hues.has(category)) hues.set(category, 160 + 137.5 * hues.size); // the golden angle keeps them apart
  card.style.setProperty("--hue", hues.get(category));
  part("title").textContent = title; // text, never markup
  part("category").textContent = category;
  part("price").textContent = price === undefined ? "" : `$${Number(price).toFixed(2)}`;
  part("new").hidden = !isNew;

  freshrec.track(part("cover"), entry); // reports the impression and the click
  part("cover").addEventListener("click", () => refresh(`You clicked “${title}”.`, entry.item, title));
  part("cart").addEventListener("click", () => {
    freshrec.send("cart", entry);
    refresh(`You put “${title}” in your cart.`, entry.item, title);
  });
  return card;
}

function show(id, { items }) {
  const before = new Set([...byId(id).children].map((card) => card.dataset.item));
  const isNew = (entry) => id === "for-you" && before.size > 0 && !before.has(entry.item);
  byId(id).replaceChildren(...items.map((entry) => book(entry, isNew(entry))));
  byId(id).parentElement.hidden = !items.length;
  return items.filter(isNew).length;
}

async function refresh(message, item, title) {
  const turn = ++latest;
  try {
    const [forYou, trending, similar] = await Promise.all([
      freshrec.list("recommend", OPTIONS),
      freshrec.list("trending", OPTIONS),
      item ? freshrec.list("similar", { item, ...OPTIONS }) : { items: [] },
    ]);
    if (turn !== latest) return;
    const changed = show("for-you", forYou);
    show("trending", trending);
    show("similar", similar);
    byId("similar-heading").textContent = item ? `Like “${title}”` : "";
    if (item) say(`${message} New in “For you”: ${changed} of ${forYou.items.length}.`);
    else say(forYou.known_user ? "Welcome back. “For you” follows your earlier clicks." : message);
  } catch (error) {
    say(error.message);
  }
}

byId("restart").addEventListener("click", async () => {
  await fetch("sign-out", { method: "POST" });
  location.reload();
});
refresh("You are new here, so “For you” starts with what is popular.");
