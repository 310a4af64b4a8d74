// The part of the URL after `#`, such as `#/models/churn?version=2`. It holds all that a reload must keep.

export function current() {
  const { pathname, searchParams } = new URL(location.hash.slice(1) || "/", location.origin);
  const [, section, id] = pathname.split("/").map(decodeURIComponent);
  return { section: section || "models", id, query: searchParams };
}

export function href(section, id, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value != null)));
  return `#/${section}${id ? `/${encodeURIComponent(id)}` : ""}${search && `?${search}`}`;
}

export function go(section, id, query) {
  const target = href(section, id, query);
  if (location.hash === target) reload();
  else location.hash = target;
}

export function reload() {
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** Change some of the query without showing the view again. A null value removes its key. */
export function remember(changes) {
  const { section, id, query } = current();
  history.replaceState(null, "", href(section, id, { ...Object.fromEntries(query), ...changes }));
}
