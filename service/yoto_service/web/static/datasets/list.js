// The datasets, and the form that adds one.

import { href } from "../lib/address.js";
import { list, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment } from "../lib/format.js";
import { card, empty, heading, link, table } from "../lib/widgets.js";
import { uploadCard } from "./upload.js";

const COLUMNS = [
  { title: "Name", cell: (dataset) => link(href("datasets", dataset.id), dataset.name) },
  { title: "Rows", class: "number", cell: (dataset) => count(dataset.rows) },
  { title: "Columns", class: "number", cell: (dataset) => count(dataset.columns.length) },
  { title: "Uploaded", cell: (dataset) => moment(dataset.created_at) },
];

export async function datasetsView({ signal }) {
  const datasets = await list(route`datasets`);
  const listing = datasets.length
    ? card("Uploaded", table("Datasets", COLUMNS, datasets))
    : empty("No datasets yet", "Upload a table as you saved it, or an archive of pictures.");
  return [
    heading("Datasets", "Tables and pictures to train on."),
    h("div", { class: "halves" }, uploadCard(signal), listing),
  ];
}
