// The part of the URL after `#`, such as `#/models/churn?version=2`. It holds all that a reload must keep.

let farewell = null;

/** The address that is open, and the `message` that the last screen left for this one. */
export function arrive() {
  const { pathname, searchParams } = new URL(location.hash.slice(1) || "/", "http://page/");
  const [, section, id] = pathname.split("/").map(decodeURIComponent);
  const message = farewell;
  farewell = null;
  return { section: section || "models", id, query: searchParams, message };
}

export function href(section, id, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value != null)));
  return `#/${section}${id ? `/${encodeURIComponent(id)}` : ""}${search && `?${search}`}`;
}

/** Open an address, and show `message` there. */
export function go(address, message = null) {
  farewell = message;
  if (location.hash === address) reload();
  else location.hash = address;
}

export function reload() {
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** The JSON value of one key of an address's query, or null without the key. */
export function jsonIn(query, key) {
  try {
    return JSON.parse(query.get(key));
  } catch {
    throw new Error("This address is damaged. If it was sent to you, a part of it may be missing.");
  }
}
