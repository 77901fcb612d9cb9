// freshrec in a web page: fetches lists, and reports what the visitor sees and clicks.
// It has no dependencies, and never writes to the page.

const VISIBLE_SHARE = 0.5; // of the element, or of the window if the element is larger
const THRESHOLDS = Array.from({ length: 21 }, (_, step) => step / 20);
const BATCH_MS = 100; // impressions wait this long for their neighbours
const KEEPALIVE_BYTES = 60_000; // browsers refuse a larger request that outlives its page
const RENEW_AT = 0.75; // of the time that a token has left when it arrives

export class Freshrec {
  #url; #key; #user; #getToken; #visibleMs; #onError;
  #token = null;
  #renewal = null; // the call of `getToken` that is under way
  #renewAt = 0; // in epoch milliseconds
  #tracked = new WeakMap(); // by element, until its impression: {entry, timer}
  #elements = new WeakMap(); // by entry
  #inView = new Set(); // the tracked elements that are in the window
  #listeners = new WeakMap(); // by element: the AbortController of its click listeners
  #seen = []; // entries whose impressions are not sent yet
  #writes = new Set();
  #closed = new AbortController();
  #observer = new IntersectionObserver((changes) => this.#onIntersection(changes), { threshold: THRESHOLDS });

  /**
   * @param url the server; by default the one that served this module
   * @param token an async function that returns a new user token, or null for a visitor who has none
   * @param key a page key, used while there is no token
   * @param user whom events are from while there is no token; `key` must then be a feedback key too
   * @param visibleMs how long an item must stay visible to count as shown
   * @param onError told of each event or renewal that fails
   */
  constructor({ url = new URL("..", import.meta.url), token, key, user, visibleMs = 1000, onError = console.warn } = {}) {
    this.#url = String(url).replace(/\/$/, "");
    this.#getToken = token;
    this.#key = key;
    this.#user = user;
    this.#visibleMs = visibleMs;
    this.#onError = onError;
    const { signal } = this.#closed;
    document.addEventListener("visibilitychange", () => this.#onVisibility(), { signal });
    addEventListener("pagehide", () => this.#post([]), { signal });
    // A click that leaves the page cannot wait for a token, so tokens are renewed before they expire.
    const timer = setInterval(() => document.hidden || this.#renewIfDue(), 1000);
    signal.addEventListener("abort", () => clearInterval(timer));
    this.#renewIfDue();
  }

  /** Fetches a list that reflects the events sent so far. Give its `items` to `track` and `send`. */
  async list(kind, options = {}) {
    await Promise.all(this.#writes);
    const result = await this.#call(kind, options);
    const { request, variant } = result;
    const source = { request, variant, scenario: options.scenario, query: options.text, context: options.context };
    result.items = result.items.map((entry, position) => ({ ...entry, ...source, position }));
    return result;
  }

  /** Reports one impression once the element is visible, and each click on it unless `click` is false. */
  track(element, entry, { click = true } = {}) {
    this.#unobserve(element);
    this.#listeners.get(element)?.abort();
    this.#tracked.set(element, { entry });
    this.#elements.set(entry, element);
    this.#observer.observe(element);
    if (!click) return;
    const listeners = new AbortController();
    this.#listeners.set(element, listeners);
    const onClick = (event) => event.button < 2 && !this.#closed.signal.aborted && this.send("click", entry);
    for (const name of ["click", "auxclick"]) {
      element.addEventListener(name, onClick, { capture: true, signal: listeners.signal });
    }
  }

  /** Sends feedback on an entry of a list, or on an item's id. Resolves to whether the server took it. */
  send(type, entry, more = {}) {
    // An item that is clicked was seen, however briefly.
    const element = this.#elements.get(entry);
    if (this.#tracked.get(element)?.entry === entry) this.#markSeen(element);
    const { item, request, query, context } = typeof entry === "object" ? entry : { item: entry };
    return this.#post([{ type, item, request, query, context, ...more }]);
  }

  /** Sends what is waiting, and stops tracking. Make a new instance when the user signs in or out. */
  close() {
    this.#post([]);
    for (const element of this.#inView) this.#unobserve(element);
    this.#observer.disconnect();
    this.#closed.abort();
  }

  #onIntersection(changes) {
    for (const { target, isIntersecting, intersectionRatio, intersectionRect } of changes) {
      if (!this.#tracked.has(target)) continue;
      const area = intersectionRect.width * intersectionRect.height;
      const share = Math.max(intersectionRatio, area / (innerWidth * innerHeight));
      if (isIntersecting && area > 0 && share >= VISIBLE_SHARE) this.#inView.add(target);
      else this.#inView.delete(target);
      this.#time(target);
    }
  }

  #onVisibility() {
    for (const element of this.#inView) this.#time(element);
    if (document.hidden) this.#post([]);
    else this.#renewIfDue();
  }

  /** Runs an element's timer for as long as it is in the window of a visible tab. */
  #time(element) {
    const tracked = this.#tracked.get(element);
    if (!this.#inView.has(element) || document.hidden) {
      clearTimeout(tracked.timer);
      tracked.timer = undefined;
      return;
    }
    tracked.timer ??= setTimeout(() => {
      tracked.timer = undefined;
      // The observer also reports elements that a style hides, such as the other slides of a carousel.
      const isPainted = element.checkVisibility?.({ checkOpacity: true, checkVisibilityCSS: true }) ?? true;
      if (isPainted) this.#markSeen(element);
      else this.#time(element);
    }, this.#visibleMs);
  }

  #markSeen(element) {
    if (this.#seen.push(this.#tracked.get(element).entry) === 1) setTimeout(() => this.#post([]), BATCH_MS);
    this.#unobserve(element);
  }

  #unobserve(element) {
    clearTimeout(this.#tracked.get(element)?.timer);
    this.#tracked.delete(element);
    this.#inView.delete(element);
    this.#observer.unobserve(element);
  }

  /** Sends the waiting impressions, and then the given events. */
  #post(feedback) {
    const events = [...impressionsOf(this.#seen.splice(0)), ...feedback];
    if (!events.length) return Promise.resolve(true);
    const write = this.#write(events).catch((error) => (this.#onError(error), false));
    this.#writes.add(write);
    return write.finally(() => this.#writes.delete(write));
  }

  async #write(events) {
    if (!this.#token) await this.#renewal;
    // The user is named even with a token, so that a retry is refused if the new token is someone else's.
    const user = this.#token ? claimsOf(this.#token).sub : this.#user;
    if (user == null) return false;
    const { rejected } = await this.#call("events", events.map((event) => ({ ...event, user })));
    if (rejected.length) throw new Error(`freshrec: ${rejected[0][1]}`);
    return true;
  }

  async #call(route, content) {
    if (!this.#token) await this.#renewal;
    const body = new Blob([JSON.stringify(content)], { type: "application/json" });
    const keepalive = route === "events" && body.size < KEEPALIVE_BYTES;
    const attempt = () => {
      const credential = this.#token ?? this.#key;
      const headers = credential ? { Authorization: `Bearer ${credential}` } : {};
      return fetch(`${this.#url}/v1/${route}`, { method: "POST", headers, body, keepalive });
    };
    const used = this.#token;
    let response = await attempt();
    if (response.status === 401 && this.#getToken) {
      if (this.#token === used) await this.#renew();
      response = await attempt();
    }
    const answer = await response.json().catch(() => ({}));
    if (response.ok || answer.rejected) return answer;
    throw Object.assign(new Error(`freshrec: ${answer.error ?? response.status}`), { status: response.status });
  }

  #renewIfDue() {
    if (this.#getToken && Date.now() >= this.#renewAt) this.#renew();
  }

  #renew() {
    this.#renewAt = Infinity; // after a failure, or with a wrong clock, the next 401 renews it
    return (this.#renewal ??= (async () => {
      const token = (await this.#getToken()) || null;
      const left = token ? claimsOf(token).exp * 1000 - Date.now() : 0;
      this.#token = token;
      if (left > 0) this.#renewAt = Date.now() + RENEW_AT * left;
    })()
      .catch(this.#onError)
      .finally(() => (this.#renewal = null)));
  }
}

/** One impression for each run of neighbouring positions in a list. */
function impressionsOf(entries) {
  const events = [];
  entries.sort((a, b) => a.position - b.position);
  for (const { item, position, request, scenario, variant, query, context } of entries) {
    const run = events.find((each) => each.request === request && each.position + each.items.length === position);
    if (run) run.items.push(item);
    else events.push({ type: "impression", items: [item], position, request, scenario, variant, query, context });
  }
  return events;
}

function claimsOf(token) {
  try {
    const bytes = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    return JSON.parse(new TextDecoder().decode(Uint8Array.from(bytes, (byte) => byte.charCodeAt(0))));
  } catch {
    throw new Error("freshrec: the token function must return a JWT as text, or null");
  }
}
