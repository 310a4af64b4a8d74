// The form that adds a dataset.

import { go, href } from "../lib/address.js";
import { call, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { failure, locate } from "../lib/failures.js";
import { dropZone, formWith } from "../lib/files.js";
import { field, form, textInput } from "../lib/forms.js";
import { card, Disclosure } from "../lib/widgets.js";
import { Action } from "../lib/work.js";
import { OPTION_LABELS, ReadOptions } from "./options.js";

const FORMATS = "CSV, Excel, Parquet, JSON Lines, or pictures in a zip, tar or .npz";

export function uploadCard(signal) {
  const [action, options, more] = [new Action(), new ReadOptions(), new Disclosure()];
  let file = null;
  let name = "";

  function choose(chosen) {
    file = chosen;
    action.clear();
  }

  async function upload() {
    try {
      const { id } = await call("POST", route`datasets`, await formWith(file, { name, ...options.changes }));
      if (!signal.aborted) go(href("datasets", id));
    } catch (error) {
      if (!locate(error, OPTION_LABELS).elsewhere) more.isOpen = true;
      throw error;
    }
  }

  return () => {
    const errors = locate(action.error, { name: "Name", ...OPTION_LABELS });
    const nameInput = textInput(name, (text) => (name = text), { placeholder: "from the file's name" });
    return card(
      "Upload data",
      form(
        action,
        upload,
        dropZone("File", file, choose, FORMATS),
        field("Name", nameInput, { error: errors.at("name") }),
        more.view("Reading options", () => options.view(errors)),
        failure(errors.elsewhere),
        h("button", { class: "primary" }, "Upload"),
      ),
    );
  };
}
