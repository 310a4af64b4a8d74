// The pieces that views are made of.

import { h } from "./dom.js";
import { bytes, count, number } from "./format.js";

export function heading(title, details, ...actions) {
  const titles = h("div", null, h("h1", null, title), details && h("p", { class: "muted" }, details));
  return h("div", { class: "heading" }, titles, h("div", { class: "row" }, actions));
}

/** `title` is text, or a list of the text and the controls to show beside it. */
export function card(title, ...children) {
  const [text, ...controls] = [title].flat();
  const top = h("header", null, h("h2", null, text), h("div", { class: "row" }, controls));
  return h("section", { key: text, class: "card stack", "aria-label": text, tabindex: -1 }, top, children);
}

export function row(...children) {
  return h("div", { class: "row" }, children);
}

/** Content that is dimmed if its replacement is slow to come. */
export function pending(isPending, ...children) {
  return h("div", { class: "stack pending", "aria-busy": Boolean(isPending) }, children);
}

export function badge(text, tone = "") {
  return h("span", { class: `badge ${tone}` }, text);
}

export function notice(content, tone = "") {
  return h("div", { class: `notice ${tone}`, role: tone === "good" && "status" }, content);
}

export function hint(...text) {
  return h("p", { class: "hint" }, text);
}

export function link(href, text, kind) {
  return h("a", { href, class: kind }, text);
}

export function code(text) {
  return h("pre", { class: "code", tabindex: 0 }, text);
}

/** A part that the user can open. Its content is described only while it is open. */
export class Disclosure {
  isOpen = false;

  view(summary, content) {
    const ontoggle = (event) => (this.isOpen = event.target.open);
    return h(
      "details",
      { open: this.isOpen, ontoggle },
      h("summary", null, summary),
      this.isOpen && h("div", { class: "stack" }, content()),
    );
  }
}

export function empty(title, text, ...actions) {
  return h("div", { class: "card empty" }, h("h2", null, title), h("p", { class: "muted" }, text), actions);
}

/** A table of data, which scrolls sideways. A column is `{title, class, cell(row, index)}`. */
export function table(label, columns, rows) {
  return h("div", { class: "scroll", tabindex: 0 }, grid(label, columns, rows));
}

/** A table of things with a `key(row)`. On a narrow screen each row becomes a block, so nothing is hidden. */
export function listing(label, columns, rows, key) {
  return h("div", { class: "listing" }, grid(label, columns, rows, key));
}

function grid(label, columns, rows, key) {
  const titles = columns.map(({ title, class: kind }) =>
    h("th", { scope: "col", class: kind }, title ?? h("span", { class: "unseen" }, "Actions")),
  );
  const cells = (each, index) =>
    columns.map(({ title, class: kind, cell }) =>
      h("td", { class: kind, "data-title": title }, cell(each, index)),
    );
  const lines = rows.map((each, index) => h("tr", { key: key?.(each) }, cells(each, index)));
  return h(
    "table",
    { "aria-label": label },
    h("thead", null, h("tr", null, titles)),
    h("tbody", null, lines),
  );
}

/** A value of a dataset's column or a model's port. */
export function valueOf({ name, type }, value) {
  if (value == null) return h("span", { class: "muted" }, "blank");
  if (type === "image") return picture(value, name);
  if (type === "bytes") return bytes(atob(value).length);
  if (!Array.isArray(value)) return String(value);
  const numbers = value.flat(Infinity);
  const first = numbers.slice(0, 3).map((each) => number(Number(each), 2));
  return first.join(", ") + (numbers.length > 3 ? `, … (${count(numbers.length)})` : "");
}

function picture(base64, alt) {
  const onload = ({ target }) => target.classList.toggle("coarse", target.naturalWidth < 100);
  // Browsers tell the format from the bytes, whatever the type says.
  return h("img", { class: "picture", alt, src: `data:image/png;base64,${base64}`, onload });
}

/** A bar that is filled to a share between 0 and 1. */
export function gauge(share) {
  return h("span", { class: "gauge", "--share": Math.min(Math.max(share || 0, 0), 1) });
}
