// Asks for the status once a second, and starts the rest when the first one comes.
import { call, remember } from "./api.js";
import { startLookup } from "./lookup.js";
import { showStatus } from "./panels.js";
import { offerFirstList, startPlayground } from "./playground.js";
import { byId, fill } from "./view.js";

function showState(text, tone) {
  fill("state", text);
  byId("state").className = `pill ${tone}`;
}

function askForKey(asking) {
  byId("login").hidden = !asking;
  document.querySelector("main").hidden = asking;
}

async function poll() {
  try {
    const status = await call("v1/status");
    const { ready, problem } = status.health;
    askForKey(false);
    showState(problem ?? (ready ? "live" : "catching up"), problem || !ready ? "bad" : "good");
    showStatus(status);
    await offerFirstList();
  } catch (error) {
    if (error.status === 401 || error.status === 403) {
      showState("locked", "");
      fill("login-reason", byId("key").value ? error.message : "It is kept until this tab closes.");
      return askForKey(true);
    }
    showState(error.status ? error.message : "the server does not answer", "bad");
  }
  setTimeout(poll, 1000);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  remember(byId("key").value);
  byId("login").hidden = true;
  poll();
});

startLookup();
startPlayground();
poll();
