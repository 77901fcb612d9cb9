// Gives each page an address after the "#", so that Back, bookmarks and shared links work.
import { byId, el, failure, fill, heading } from "./view.js";

let routes, leaving, shownPath;

export function address(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return `#/${path}${query && `?${query}`}`;
}

export const link = (path, parameters, ...content) => el("a", { href: address(path, parameters) }, content);

// Going to the present address loads it again.
export function go(path, parameters) {
  if (location.hash === address(path, parameters)) return showPage();
  location.hash = address(path, parameters);
}

// A page is a function of its parameters, and of a signal that aborts when the user leaves it.
export async function showPage() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const {
    title,
    page,
    under = path,
  } = routes.get(path) ?? { title: "No such page", page: () => heading("No such page") };
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  for (const each of document.querySelectorAll("nav a"))
    each.ariaCurrent = each.hash === address(under) ? "page" : null;
  const parameters = Object.fromEntries(new URLSearchParams(query));
  const content = await Promise.resolve()
    .then(() => page(parameters, signal))
    .catch((error) => [heading(title), failure(error)]);
  if (signal.aborted) return;
  const focused = path === shownPath && document.activeElement.id;
  fill(byId("page"), content);
  document.title = `${title} · freshrec`;
  if (path !== shownPath) scrollTo(0, 0);
  const target =
    (focused && byId(focused)) || document.querySelector("main [autofocus]") || (shownPath != null && byId("page"));
  if (target) target.focus({ preventScroll: true });
  shownPath = path;
}

export function startRouter(given) {
  routes = new Map(Object.entries(given));
  addEventListener("hashchange", showPage);
}
