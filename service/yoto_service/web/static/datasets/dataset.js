// One dataset: how its columns were read, and its first rows.

import { go, href } from "../lib/address.js";
import { call, get, route, sampleRows } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment, percent } from "../lib/format.js";
import { actionButton, attempt, forceable, select } from "../lib/forms.js";
import { badge, card, heading, hint, link, notice, table, valueOf } from "../lib/widgets.js";
import { retyping } from "./upload.js";

const TYPES = ["number", "category", "date", "text"];
const MOST_PREVIEWED_COLUMNS = 100;

export async function datasetView({ id, signal }) {
  const dataset = await get(route`datasets/${id}`);
  const rows = await sampleRows(dataset, 0, 8);
  const preview = dataset.columns
    .slice(0, MOST_PREVIEWED_COLUMNS)
    .map((column) => ({
      title: column.name,
      class: column.type,
      cell: (row) => valueOf(column, row.get(column.name)),
    }));
  const remove = forceable("Delete it anyway", (force) =>
    call("DELETE", route`datasets/${dataset.id}?force=${force}`).then(() => go("datasets")),
  );
  return [
    heading(
      dataset.name,
      `${count(dataset.rows, "row")} · ${count(dataset.columns.length, "column")} · ${moment(dataset.created_at)}`,
      actionButton("Delete", remove, { confirm: `Delete the dataset ${dataset.name}?` }),
      link(href("train", null, { dataset: dataset.id }), "Train a model", "button primary"),
    ),
    dataset.notes.map((note) => notice(note)),
    columnsCard(dataset, retyping(dataset, signal)),
    card("First rows", table("First rows", preview, rows)),
  ];
}

function columnsCard(dataset, retype) {
  const missing = (column) =>
    column.missing ? `${count(column.missing)} (${percent(column.missing / dataset.rows)})` : "0";
  const columns = [
    { title: "Name", cell: (column) => h("strong", null, column.name) },
    {
      title: "Type",
      cell: (column) => (retype && column.type !== "image" ? typeChoice(column) : badge(column.type)),
    },
    { title: "Missing", class: "number", cell: missing },
    {
      title: "Distinct",
      class: "number",
      cell: (column) => column.type !== "image" && count(column.distinct),
    },
    { title: "Values", class: "muted wide", cell: summary },
  ];
  const element = card(
    "Columns",
    table("Columns", columns, dataset.columns),
    retype && hint("If a type is wrong, choose another and the file is read again."),
  );

  function typeChoice({ name, type }) {
    const choice = select({ "aria-label": `Type of ${name}` }, TYPES, type);
    choice.addEventListener("change", async () => {
      await attempt(element, () => retype(name, choice.value));
      choice.value = type;
    });
    return choice;
  }

  return element;
}

function summary({ unsettled, type, identifier, counts, image_shape: shape }) {
  if (unsettled) return unsettled.reason;
  if (shape) return `${shape[1]} × ${shape[0]} pixels, ${shape[2] === 1 ? "grey" : "colour"}`;
  if (identifier) return "An identifier: not used as an input";
  if (type === "text") return "Free text: not used as an input";
  if (type !== "category" || !counts) return null;
  const commonest = Object.entries(counts).sort(([, a], [, b]) => b - a);
  const shown = commonest.slice(0, 4).map(([label, rows]) => `${label} (${count(rows)})`);
  return shown.join(", ") + (commonest.length > 4 ? ", …" : "");
}
