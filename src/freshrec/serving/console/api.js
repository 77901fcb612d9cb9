// Calls to the server. The key lasts as long as the tab.

const TITLES_A_CALL = 50; // keeps a URL of the longest ids within the server's limit

export const storedKey = () => sessionStorage.getItem("freshrec-key");
export const storeKey = (key) => sessionStorage.setItem("freshrec-key", key);

// A whole number too long for JavaScript keeps its digits, as a value that `JSON.stringify` writes back unchanged.
export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );
}

// `body` is a value, or text that is JSON already. An error has a `status` if the server answered.
export async function call(method, path, body, timeout = 30_000) {
  let response, text;
  try {
    response = await fetch(`v1/${path}`, {
      method,
      headers: storedKey() ? { Authorization: `Bearer ${storedKey()}` } : {},
      body: typeof body === "string" ? body : JSON.stringify(body),
      signal: AbortSignal.timeout(timeout),
    });
    text = await response.text();
  } catch {
    throw new Error("The server does not answer.");
  }
  const answer = response.headers.get("content-type")?.includes("json") ? parse(text) : {};
  if (response.ok) return answer;
  const reason = answer.error ?? answer.rejected?.[0]?.[1] ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(reason), { status: response.status });
}

export const get = (path, parameters) => call("GET", parameters ? `${path}?${new URLSearchParams(parameters)}` : path);

// Turns "404" into null.
export const ifFound = (asked) => asked.catch((error) => (error.status === 404 ? null : Promise.reject(error)));

export const pathOf = (table, name) => `${table}/${encodeURIComponent(name)}`;

// The scenarios or the experiments in force, by name.
export const definitions = async (table) => new Map(Object.entries((await get(table))[table]));

// The list that a definition gives a user. The server does not count it as a query.
export const preview = (scenario, user, options) =>
  call("POST", "preview", { scenario, user: user || null, ...options });

// The title of each of the items that has one.
export async function titles(items) {
  const [left, calls] = [[...new Set(items)].filter((item) => item != null), []];
  while (left.length)
    calls.push(
      get(
        "titles",
        left.splice(0, TITLES_A_CALL).map((item) => ["item", item]),
      ),
    );
  return new Map((await Promise.all(calls)).flatMap(({ items }) => items.map(({ item, title }) => [item, title])));
}
