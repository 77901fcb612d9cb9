// Calls to the server. The key lasts as long as the tab.

export const remember = (key) => sessionStorage.setItem("freshrec-key", key.trim());

export async function call(path, body) {
  const key = sessionStorage.getItem("freshrec-key");
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: key ? { Authorization: `Bearer ${key}` } : {},
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(30_000),
  });
  const answer = await response.json();
  if (response.ok) return answer;
  throw Object.assign(new Error(answer.error ?? answer.rejected?.[0]?.[1]), { status: response.status });
}

// Each item's title, or its id where it has none.
export async function titles(items) {
  const answer = await call("v1/rank", { items: [...new Set(items)], fields: ["title"] });
  const known = new Map(answer.items.map((entry) => [entry.item, entry.fields?.title]));
  return (item) => String(known.get(item) ?? item);
}
