// The options that say how to read a file, as controls and as the API takes them.

import { h } from "../lib/dom.js";
import { numberOrText } from "../lib/format.js";
import { field, select, textInput } from "../lib/forms.js";

const words = {
  read: (text) =>
    text
      .split(",")
      .map((word) => word.trim())
      .filter(Boolean),
  write: (list) => list.join(", "),
};
const pairs = {
  read: (text) => Object.fromEntries(words.read(text).map(nameAndType)),
  write: (types) => words.write(Object.entries(types).map((pair) => pair.join(": "))),
};

/** `read` turns a control's text into the option's value, and `write` does the reverse. */
const OPTIONS = {
  separator: {
    label: "Separator",
    choices: [
      [",", "Comma"],
      [";", "Semicolon"],
      ["\t", "Tab"],
      ["|", "Bar"],
      [" ", "Space"],
    ],
  },
  decimal: {
    label: "Decimal mark",
    choices: [
      [".", "Point: 1,234.5"],
      [",", "Comma: 1.234,5"],
    ],
  },
  date_order: {
    label: "Date order",
    choices: [
      ["dmy", "Day first: 31/01"],
      ["mdy", "Month first: 01/31"],
    ],
  },
  encoding: { label: "Encoding", example: "utf-8" },
  sheet: { label: "Sheet" },
  header_row: { label: "Header row", read: numberOrText },
  columns: { label: "Names, if no header", example: "age, job", ...words },
  missing: { label: "More words for a blank", example: "-, unknown", unset: [], ...words },
  not_missing: { label: "Words that are not blanks", example: "NA", unset: [], ...words },
  types: { label: "Column types", example: "zip: category", unset: {}, ...pairs },
};

export const OPTION_LABELS = Object.fromEntries(
  Object.entries(OPTIONS).map(([key, { label }]) => [key, label]),
);

/** The options in force, and the user's edits to them. */
export class ReadOptions {
  #inForce;
  #edits = new Map();

  constructor(inForce = {}) {
    this.#inForce = inForce;
  }

  /** The options that were edited. One that was emptied gets the value that resets it. */
  get changes() {
    const valueOf = (key, text) => {
      const { read = String, unset = null } = OPTIONS[key];
      return text === "" ? unset : read(text);
    };
    return Object.fromEntries(Array.from(this.#edits, ([key, text]) => [key, valueOf(key, text)]));
  }

  /** The controls, but for those in `without`. `errors` comes from `locate`. */
  view(errors, without = []) {
    const keys = Object.keys(OPTIONS).filter((key) => !without.includes(key));
    return h(
      "div",
      { class: "fields" },
      keys.map((key) => this.#field(key, errors.at(key))),
    );
  }

  #field(key, error) {
    const { label, choices, example, write = String } = OPTIONS[key];
    const stored = this.#inForce[key] == null ? "" : write(this.#inForce[key]);
    const text = this.#edits.get(key) ?? stored;
    const change = (edited) => this.#edits.set(key, edited);
    const control = choices
      ? select(text, [["", "Detect"], ...choices], change)
      : textInput(text, change, { placeholder: example });
    return field(label, control, { error });
  }
}

function nameAndType(text) {
  const [, name, type] = text.match(/^(.*?)\s*[:=]\s*(\w+)$/) ?? [];
  if (!type) throw new Error("types: write each as a column and its type, such as zip: category");
  return [name, type];
}
