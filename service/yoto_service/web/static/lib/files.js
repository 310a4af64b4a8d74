// Files that the user chooses, and files that the page hands back.

import { h } from "./dom.js";
import { bytes } from "./format.js";

/** A file input. It keeps nothing, so that choosing a corrected file of the same name counts as a change. */
export function fileInput(change, attributes) {
  function onchange({ target }) {
    if (target.files.length) change(target.files[0]);
    target.value = "";
  }
  return h("input", { type: "file", onchange, ...attributes });
}

/** A place to drop a file, which shows the chosen one. */
export function dropZone(label, file, change, formats) {
  return h(
    "div",
    { class: "drop" },
    fileInput(change, { "aria-label": label, title: "" }),
    h("strong", null, file ? `${file.name} (${bytes(file.size)})` : "Choose a file, or drop it here"),
    h("span", { class: "hint" }, formats),
  );
}

/** A form with a chosen file, and with `fields`. Those that are not text are sent as JSON. */
export async function formWith(file, fields = {}) {
  if (!file) throw new Error("Choose a file first.");
  if (!file.size) throw new Error(`The file ${file.name} is empty. Save it, and choose it again.`);
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    // A browser refuses to read such a file, and would report that as a failure of the network.
    throw new Error(`The file ${file.name} has changed or moved since you chose it. Choose it again.`);
  }
  const data = new FormData();
  for (const [name, value] of Object.entries(fields)) {
    if (value != null) data.set(name, typeof value === "string" ? value : JSON.stringify(value));
  }
  data.set("file", file);
  return data;
}

export async function download(response, name) {
  const url = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  // Browsers do not say when they have read it.
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
