// Asks for the status once a second, and for a key if the server needs one. Shows the pages once a status has come.
import { call, storedKey, storeKey } from "./api.js";
import { checksPage } from "./checks.js";
import { experimentsPage } from "./experiments.js";
import { moment } from "./format.js";
import { itemPage, lookupPage, userPage } from "./lookup.js";
import { overviewPage } from "./overview.js";
import { playgroundPage } from "./playground.js";
import { showPage, startRouter } from "./router.js";
import { scenarioPage, scenariosPage } from "./scenarios.js";
import { setStatus, status } from "./status.js";
import { systemPage } from "./system.js";
import { byId, fill } from "./view.js";

const STATUS_TIMEOUT_MS = 8000;
const WRONG_KEY = "This server does not know that key. Check it and try again.";
const NOT_ADMIN = "That key is valid, but it is not an admin key.";

const ROUTES = {
  "": { title: "Overview", page: overviewPage },
  scenarios: { title: "Scenarios", page: scenariosPage },
  scenario: { title: "Scenario", page: scenarioPage, under: "scenarios" },
  experiments: { title: "Experiments", page: experimentsPage },
  lookup: { title: "Look up", page: lookupPage },
  user: { title: "User", page: userPage, under: "lookup" },
  item: { title: "Item", page: itemPage, under: "lookup" },
  playground: { title: "Playground", page: playgroundPage },
  checks: { title: "Checks", page: checksPage },
  system: { title: "System", page: systemPage },
};

function showState(text, tone, warning) {
  for (const [id, content] of [
    ["state", text],
    ["stale", warning ?? ""],
  ]) {
    if (byId(id).textContent !== content) fill(byId(id), content); // a screen reader announces each change
  }
  byId("state").className = `pill ${tone}`;
  byId("stale").hidden = !warning;
  byId("page").classList.toggle("stale", Boolean(warning));
}

function askForKey(reason) {
  showState("locked", "");
  [byId("login").hidden, byId("page").hidden] = [false, true];
  fill(byId("login-reason"), reason);
  byId("key").ariaInvalid = String(Boolean(reason));
  byId("key").focus();
  byId("key").select();
}

function show(next) {
  const { ready, problem } = next.health;
  showState(problem ?? (ready ? "live" : "catching up"), problem || !ready ? "bad" : "good");
  fill(byId("notice"), next.notice).hidden = !next.notice;
  Object.assign(byId("shop"), { hidden: !next.shop, href: next.shop ?? "" });
  if (!status) startRouter(ROUTES);
  setStatus(next);
  if (!byId("page").hidden) return;
  [byId("login").hidden, byId("page").hidden, byId("key").value] = [true, false, ""];
  showPage();
}

async function poll() {
  try {
    show(await call("GET", "status", undefined, STATUS_TIMEOUT_MS));
  } catch (error) {
    if (error.status === 401) return askForKey(storedKey() ? WRONG_KEY : "");
    if (error.status === 403) return askForKey(/lacks the admin/.test(error.message) ? NOT_ADMIN : error.message);
    const cause = error.status
      ? `The server cannot give its status: ${error.message.replace(/\.$/, "")}.`
      : error.message;
    const age = status ? ` The figures on this page are old: they are from ${moment(status.time)}.` : "";
    showState(error.status ? "unavailable" : "no answer", "bad", `${cause}${age} The page keeps trying.`);
  }
  setTimeout(poll, 1000);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const key = byId("key").value.trim();
  if (!/^[ -~]+$/.test(key)) return askForKey(WRONG_KEY); // no header can carry it
  storeKey(key);
  byId("login").hidden = true;
  poll();
});
byId("skip").addEventListener("click", () => byId("page").focus());

poll();
