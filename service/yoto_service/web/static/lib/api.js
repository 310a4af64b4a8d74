// Calls to the HTTP API. A failure is thrown with a message for the user.

import { askForToken, token } from "./token.js";

const LARGEST_PAGE = 1000;

/** The server's problem document. `cell` is the value of a prediction's inputs that it is about, if any. */
class Refusal extends Error {
  constructor(status, { detail = `The server answered with status ${status}.`, type = "", cell }) {
    super(detail);
    Object.assign(this, { status, kind: type.split(":").at(-1), cell });
  }
}

/** A tag for routes: route`models/${name}/front` escapes the name. It is relative, to suit a proxy's prefix. */
export function route(parts, ...values) {
  return `v1/${String.raw(parts, ...values.map((value) => encodeURIComponent(value).replaceAll("%40", "@")))}`;
}

/** The response, once the server has accepted a token if it wants one. `body` is a form, or is sent as JSON. */
export async function request(method, path, body, options = {}) {
  const isJson = body !== undefined && !(body instanceof FormData);
  const content = isJson ? JSON.stringify(body) : body;
  for (;;) {
    const sent = token();
    const headers = new Headers(options.headers);
    if (isJson) headers.set("Content-Type", "application/json");
    if (sent) headers.set("Authorization", `Bearer ${sent}`);
    const response = await fetch(path, { ...options, method, body: content, headers }).catch(() => {
      throw new Error("The server cannot be reached; check that it is running.");
    });
    if (response.ok) return response;
    const refusal = new Refusal(response.status, await response.json().catch(() => ({})));
    if (refusal.status !== 401 && !(refusal.status === 403 && sent)) throw refusal;
    if (sent === token()) await askForToken(sent && refusal);
  }
}

export async function call(method, path, body, options) {
  const response = await request(method, path, body, options);
  return response.status === 204 ? null : response.json();
}

export function get(path) {
  return call("GET", path);
}

/** Like `get`, but null for what does not exist. */
export function find(path) {
  return get(path).catch((error) => {
    if (error.status === 404) return null;
    throw error;
  });
}

/** All the members of a collection. */
export async function list(path) {
  const items = [];
  const query = new URLSearchParams({ limit: LARGEST_PAGE });
  for (;;) {
    const page = await get(`${path}?${query}`);
    items.push(...page.items);
    if (!page.next) return items;
    query.set("cursor", page.next);
  }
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
