// Calls to the HTTP API. A failure is thrown with a message for the user.

import { askForToken, token } from "./token.js";

class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** A tag for routes: route`models/${name}/front` escapes the name. It is relative, to suit a proxy's prefix. */
export function route(parts, ...values) {
  return `v1/${String.raw(parts, ...values.map((value) => encodeURIComponent(value).replaceAll("%40", "@")))}`;
}

/** The response, once the server has accepted a token if it wants one. */
export async function request(path, options = {}) {
  for (;;) {
    const sent = token();
    const headers = { ...options.headers, ...(sent && { Authorization: `Bearer ${sent}` }) };
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The server cannot be reached; check that it is running.");
    });
    if (response.ok) return response;
    const { status } = response;
    const { detail = `The server answered with status ${status}.` } = await response.json().catch(() => ({}));
    if (status !== 401 && !(status === 403 && sent)) throw new Refusal(status, detail);
    if (sent === token()) await askForToken(sent && detail);
  }
}

export async function call(method, path, body) {
  const isJson = body !== undefined && !(body instanceof FormData);
  const content = isJson
    ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } }
    : { body };
  const response = await request(path, { method, ...content });
  return response.status === 204 ? null : response.json();
}

export function get(path) {
  return call("GET", path);
}

/** A collection's members, or only the first `most`. */
export async function list(path, most = Infinity) {
  const items = [];
  const query = new URLSearchParams({ limit: Math.min(most, 1000) });
  for (;;) {
    const page = await get(`${path}?${query}`);
    items.push(...page.items);
    if (!page.next || items.length >= most) return items;
    query.set("cursor", page.next);
  }
}

/** A dataset by id, or null if it has been deleted. */
export function findDataset(id) {
  return get(route`datasets/${id}`).catch((error) => {
    if (error.status === 404 || error.status === 422) return null;
    throw error;
  });
}

/** Some rows of a dataset, each a map from column to value. */
export async function sampleRows(dataset, offset, limit) {
  const { rows, columns } = await get(route`datasets/${dataset.id}/rows?offset=${offset}&limit=${limit}`);
  return rowsOf(columns, rows);
}

export function rowsOf(columns, length) {
  const entries = Object.entries(columns);
  return Array.from({ length }, (_, row) => new Map(entries.map(([name, values]) => [name, values[row]])));
}
