// The pieces that views are made of.

import { h, uniqueId } from "./dom.js";
import { bytes, count, number } from "./format.js";

export function heading(title, details, ...actions) {
  const titles = h("div", null, h("h1", null, title), details && h("p", { class: "muted" }, details));
  return h("div", { class: "heading" }, titles, h("div", { class: "row" }, actions));
}

/** `title` is text, or text followed by the controls to show beside it. */
export function card(title, ...children) {
  const id = uniqueId();
  const [text, ...controls] = [title].flat();
  const top = h("header", null, h("h2", { id }, text), h("div", { class: "row" }, controls));
  return h("section", { class: "card stack", "aria-labelledby": id }, top, children);
}

export function badge(text, tone = "") {
  return h("span", { class: `badge ${tone}` }, text);
}

export function notice(text, tone = "") {
  return h("p", { class: `notice ${tone}`, role: tone === "bad" && "alert" }, text);
}

export function hint(...text) {
  return h("p", { class: "hint" }, text);
}

export function link(href, text, kind) {
  return h("a", { href, class: kind }, text);
}

export function disclosure(summary, ...children) {
  return h("details", null, h("summary", null, summary), h("div", { class: "stack" }, children));
}

export function empty(title, text, ...actions) {
  return h("div", { class: "card empty" }, h("h2", null, title), h("p", { class: "muted" }, text), actions);
}

/** A column is `{title, cell, class}`, where `cell(row, index)` gives what to show. */
export function table(label, columns, rows) {
  const titles = columns.map((column) => h("th", { scope: "col", class: column.class }, column.title));
  const lines = rows.map((row, index) =>
    h(
      "tr",
      null,
      columns.map((column) => h("td", { class: column.class }, column.cell(row, index))),
    ),
  );
  const content = h(
    "table",
    { "aria-label": label },
    h("thead", null, h("tr", null, titles)),
    h("tbody", null, lines),
  );
  return h("div", { class: "scroll", tabindex: 0 }, content);
}

/** A value of a dataset's column or a model's port. */
export function valueOf({ name, type }, value) {
  if (value == null) return h("span", { class: "muted" }, "blank");
  if (type === "image") return picture(value, name);
  if (type === "bytes") return bytes(atob(value).length);
  if (!Array.isArray(value)) return String(value);
  const numbers = value.flat(Infinity);
  const first = numbers.slice(0, 3).map((each) => number(each, 2));
  return first.join(", ") + (numbers.length > 3 ? `, … (${count(numbers.length)})` : "");
}

function picture(base64, alt) {
  // Browsers tell the format from the bytes, whatever the type says.
  const image = h("img", { class: "picture", alt, src: `data:image/png;base64,${base64}` });
  image.addEventListener("load", () => image.classList.toggle("coarse", image.naturalWidth < 100));
  return image;
}

/** A bar that is filled to a share between 0 and 1. */
export function gauge(share) {
  return h("span", { class: "gauge", "--share": Math.min(Math.max(share || 0, 0), 1) });
}
