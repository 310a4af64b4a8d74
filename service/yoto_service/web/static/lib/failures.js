// Errors in the page's words. The API names its keys, and the page names its controls.

import { h } from "./dom.js";

/** The API starts a message with the path of what is wrong: `split.kind: ...`, or `name is ...`. */
const LEADING_PATH = /^([a-z_]+(?:\.[^\s:]+)*)(:| is) /;
/** It names in backticks an option that would help. */
const NAMED_OPTION = /`(\w+)`/g;

/** An error, or a text, in a box that scrolls into view as it appears. A `remedy` is a button that mends it. */
export function failure(error, remedy) {
  if (!error) return null;
  const text = error instanceof Error ? sentence(withoutPath(error.message)) : error;
  const shown = (element) => element.scrollIntoView({ block: "nearest" });
  return h("div", { key: text, class: "notice bad", role: "alert", shown }, text, remedy);
}

/**
 * Find the control that an error is about. `labels` has the label of each control, by the API's key for it.
 *
 * `at(key)` gives the text to show beside one control, and `elsewhere` is the error if it suits none.
 */
export function locate(error, labels) {
  const message = error?.message ?? "";
  const isControl = (key) => Object.hasOwn(labels, key);
  const [, path = ""] = message.match(LEADING_PATH) ?? [];
  const parts = path.split(".");
  const prefixes = parts.map((_, index) => parts.slice(0, index + 1).join(".")).reverse();
  const subject = [...prefixes, parts.at(-1)].find(isControl);
  const control = subject ?? Array.from(message.matchAll(NAMED_OPTION), ([, key]) => key).find(isControl);
  const text = (subject ? labels[subject] + message.slice(path.length) : withoutPath(message)).replace(
    NAMED_OPTION,
    (written, key) => (isControl(key) ? `“${labels[key]}”` : written),
  );
  return { at: (key) => (key === control ? sentence(text) : null), elsewhere: control ? null : error };
}

export function withoutPath(message) {
  const [start, , verb] = message.match(LEADING_PATH) ?? [];
  return verb === ":" ? message.slice(start.length) : message;
}

export function sentence(text) {
  return text.replace(/^[a-z]/, (letter) => letter.toUpperCase()) + (/[.?!]$/.test(text) ? "" : ".");
}
