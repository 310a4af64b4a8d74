// The upload form, with the options that settle an ambiguous file.

import { go } from "../lib/address.js";
import { call, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { clearFailure, field, form, select } from "../lib/forms.js";
import { card, disclosure } from "../lib/widgets.js";

/** The latest upload of this tab, which can be sent again with other column types. */
let latest;

export function uploadCard(signal) {
  const prompt = h("strong", null, "Choose a file, or drop it here");
  const formats = h(
    "span",
    { class: "hint" },
    "CSV, Excel, Parquet, JSON Lines, or pictures in a zip, tar or .npz",
  );
  const file = h("input", { type: "file", name: "file", required: true, "aria-label": "File" });
  const element = form(
    (data) => upload(data, signal),
    h("div", { class: "drop" }, file, prompt, formats),
    field("Name", h("input", { name: "name", placeholder: "from the file's name" })),
    disclosure("Reading options", h("div", { class: "fields" }, options())),
    h("button", { class: "primary" }, "Upload"),
  );
  file.addEventListener("change", () => {
    const [chosen] = file.files;
    prompt.textContent = chosen ? `${chosen.name} (${bytes(chosen.size)})` : "Choose a file, or drop it here";
    clearFailure(element);
  });
  return card("Upload data", element);
}

/** If this tab still holds the dataset's file, a function that reads it again with a type for one column. */
export function retyping(dataset, signal) {
  if (latest?.id !== dataset.id) return null;
  return (column, type) => {
    const data = new FormData();
    for (const [name, value] of latest.data) data.set(name, value);
    data.set("types", JSON.stringify({ ...JSON.parse(data.get("types") || "{}"), [column]: type }));
    return upload(data, signal);
  };
}

async function upload(data, signal) {
  const { id } = await call("POST", route`datasets`, data);
  latest = { id, data };
  if (!signal.aborted) go("datasets", id);
}

function options() {
  const choice = (name, ...values) => select({ name }, [["", "Detect"], ...values]);
  const text = (name, placeholder) =>
    h("input", { name, placeholder, spellcheck: "false", autocomplete: "off" });
  return [
    field(
      "Separator",
      choice("separator", [",", "Comma"], [";", "Semicolon"], ["\t", "Tab"], ["|", "Bar"], [" ", "Space"]),
    ),
    field("Decimal mark", choice("decimal", [".", "Point: 1,234.5"], [",", "Comma: 1.234,5"])),
    field("Date order", choice("date_order", ["dmy", "Day first: 31/01"], ["mdy", "Month first: 01/31"])),
    field("Encoding", text("encoding", "utf-8")),
    field("Sheet", text("sheet")),
    field("Header row", h("input", { name: "header_row", type: "number", min: 1 })),
    field("Column types", text("types", '{"zip": "category"}')),
    field("Names, if no header", text("columns", '["age", "job"]')),
    field("More words for a blank", text("missing", '["-", "unknown"]')),
    field("Words that are not blanks", text("not_missing", '["NA"]')),
  ];
}
