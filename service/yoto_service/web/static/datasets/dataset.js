// One dataset: how its columns were read, what is left to settle, and its first rows.

import { go, href } from "../lib/address.js";
import { call, get, route, sampleRows } from "../lib/api.js";
import { confirm, insisting } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { failure, locate, sentence } from "../lib/failures.js";
import { count, moment, percent } from "../lib/format.js";
import { actionButton, form, outcome, select } from "../lib/forms.js";
import {
  badge,
  card,
  Disclosure,
  heading,
  hint,
  link,
  listing,
  notice,
  row,
  table,
  valueOf,
} from "../lib/widgets.js";
import { Action } from "../lib/work.js";
import { OPTION_LABELS, ReadOptions } from "./options.js";

const TYPES = ["number", "category", "date", "text"];
const PREVIEWED_ROWS = 8;
const MOST_PREVIEWED_COLUMNS = 100;

export async function datasetScreen({ id, query, signal }) {
  const dataset = await get(route`datasets/${id}`);
  const name = query.get("name") ?? dataset.name;
  const rows = await sampleRows(dataset, 0, PREVIEWED_ROWS);
  const deletion = new Action();

  async function settle(changes) {
    const settled = await call("POST", route`datasets/${dataset.id}/settle`, changes);
    if (!signal.aborted) go(href("datasets", settled.id), "The dataset has been read again.");
  }

  async function remove() {
    const deleteBy = (key) =>
      insisting("Delete", (force) => call("DELETE", route`datasets/${key}?force=${force}`));
    await confirm(
      `Delete the dataset ${name}?`,
      "This cannot be undone. Models that it trained stay.",
      "Delete",
      "danger",
    );
    try {
      await deleteBy(dataset.id);
    } catch (error) {
      if (error.status !== 409 || dataset.format !== 1) throw error;
      const reason = "This upload shares its id with one of another name, so it can only be deleted by name.";
      await confirm(`Delete every upload named ${name}?`, reason, "Delete by name", "danger");
      await deleteBy(name);
    }
    if (!signal.aborted) go(href("datasets"), `The dataset ${name} has been deleted.`);
  }

  const questions = questionsCard(dataset, settle);
  const columns = columnsCard(dataset, settle);
  const preview = dataset.columns.slice(0, MOST_PREVIEWED_COLUMNS).map((column) => ({
    title: column.name,
    class: column.type,
    cell: (each) => valueOf(column, each.get(column.name)),
  }));
  const facts = [
    count(dataset.rows, "row"),
    count(dataset.columns.length, "column"),
    moment(dataset.created_at),
  ];
  return {
    title: name,
    view: () => [
      heading(
        name,
        facts.join(" · "),
        actionButton(deletion, "Delete", remove),
        link(href("train", null, { dataset: dataset.id }), "Train a model", "button primary"),
      ),
      outcome(deletion),
      dataset.notes.map((note) => notice(note)),
      questions(),
      columns(),
      card("First rows", table("First rows", preview, rows)),
    ],
  };
}

/** The columns that cannot be read without guessing, or that have words among their numbers. */
function questionsCard(dataset, settle) {
  const action = new Action();
  const answer = (meaning, options) =>
    actionButton(action, sentence(meaning).slice(0, -1), () => settle(options));

  function question({ name, unsettled, odd_cells: odd }) {
    const about = (text) => h("p", null, h("strong", null, name), `: ${text}.`);
    if (unsettled) {
      const answers = unsettled.choices.map(({ meaning, options }) => answer(meaning, options));
      return [about(unsettled.reason), row(answers)];
    }
    const examples = Object.entries(odd.first).map(([line, word]) => `“${word}” in row ${line}`);
    const missing = [...new Set([...dataset.options.missing, ...Object.values(odd.first)])];
    return [
      about(`${count(odd.count, "cell")} could not be read, and count as blanks: ${examples.join(", ")}`),
      dataset.has_file && row(answer("these words mean a blank", { missing })),
    ];
  }

  const open = dataset.columns.filter((column) => column.unsettled || column.odd_cells);
  return () =>
    open.length > 0 &&
    card(
      "Questions about this file",
      open.map((column) => notice(question(column), "warn")),
      outcome(action),
    );
}

function columnsCard(dataset, settle) {
  const [action, options, more] = [new Action(), new ReadOptions(dataset.options), new Disclosure()];
  /** The types that the user has chosen and not yet applied. */
  const types = new Map();

  function typeCell({ name, type, unsettled }) {
    if (type === "image") return badge(type);
    const stored = unsettled ? "unsettled" : type;
    const change = (chosen) => (chosen === stored ? types.delete(name) : types.set(name, chosen));
    const choices = unsettled ? [stored, ...TYPES] : TYPES;
    return select(types.get(name) ?? stored, choices, change, { "aria-label": `Type of ${name}` });
  }

  const missing = (column) =>
    column.missing ? `${count(column.missing)} (${percent(column.missing / dataset.rows)})` : "0";
  const columns = [
    { title: "Name", cell: (column) => h("strong", null, column.name) },
    { title: "Type", cell: typeCell },
    { title: "Missing", class: "number", cell: missing },
    {
      title: "Distinct",
      class: "number",
      cell: (column) => column.type !== "image" && count(column.distinct),
    },
    { title: "Values", class: "muted wide", cell: summary },
  ];

  return () => {
    const changes = { ...options.changes, ...(types.size > 0 && { types: Object.fromEntries(types) }) };
    const { types: _, ...labels } = OPTION_LABELS;
    const errors = locate(action.error, more.isOpen ? labels : {});
    const isChanged = Object.keys(changes).length > 0;
    return card(
      "Columns",
      form(
        action,
        () => settle(changes),
        listing("Columns", columns, dataset.columns),
        dataset.has_file && more.view("Reading options", () => options.view(errors, ["types"])),
        failure(errors.elsewhere),
        isChanged
          ? h(
              "div",
              { class: "row unsaved" },
              h("button", { class: "primary" }, "Read it again"),
              hint("Your changes take effect when the dataset is read again."),
            )
          : hint("If a type is wrong, choose another."),
      ),
    );
  };
}

function summary({ type, identifier, counts, image_shape: shape }) {
  if (shape) return `${shape[1]} × ${shape[0]} pixels, ${shape[2] === 1 ? "grey" : "colour"}`;
  if (identifier) return "An identifier: not used as an input";
  if (type !== "category" || !counts) return null;
  const commonest = Object.entries(counts).sort(([, a], [, b]) => b - a);
  const shown = commonest.slice(0, 4).map(([label, rows]) => `${label} (${count(rows)})`);
  return shown.join(", ") + (commonest.length > 4 ? ", …" : "");
}
