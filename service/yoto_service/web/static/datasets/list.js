// The datasets, and the form that adds one.

import { href } from "../lib/address.js";
import { list, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment } from "../lib/format.js";
import { badge, card, empty, heading, link, listing } from "../lib/widgets.js";
import { uploadCard } from "./upload.js";

const COLUMNS = [
  { title: "Name", cell: nameCell },
  { title: "Rows", class: "number", cell: (dataset) => count(dataset.rows) },
  { title: "Columns", class: "number", cell: (dataset) => count(dataset.columns.length) },
  { title: "Uploaded", class: "brief", cell: (dataset) => moment(dataset.created_at) },
];

export async function datasetsScreen({ signal }) {
  const datasets = await list(route`datasets`);
  const upload = uploadCard(signal);
  const uploaded = datasets.length
    ? card("Uploaded", listing("Datasets", COLUMNS, datasets))
    : empty("No datasets yet", "Upload a table as you saved it, or an archive of pictures.");
  return {
    title: "Datasets",
    view: () => [
      heading("Datasets", "Tables and pictures to train on."),
      h("div", { class: "halves" }, upload(), uploaded),
    ],
  };
}

function nameCell({ id, name, format, columns }) {
  // In format 1, uploads of equal content share an id, and only the name tells them apart.
  const address = href("datasets", id, { name: format === 1 ? name : null });
  return [
    link(address, name),
    " ",
    columns.some((column) => column.unsettled) && badge("has a question", "warn"),
  ];
}
