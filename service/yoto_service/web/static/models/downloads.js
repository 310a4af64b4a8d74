// Files made at the chosen λ: a scored table, and the network as ONNX.

import { OPTION_LABELS, ReadOptions } from "../datasets/options.js";
import { request, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { locate, sentence } from "../lib/failures.js";
import { download, dropZone, formWith } from "../lib/files.js";
import { weightsText } from "../lib/format.js";
import { actionButton, form, outcome } from "../lib/forms.js";
import { card, Disclosure, hint, row } from "../lib/widgets.js";
import { Action } from "../lib/work.js";
import { chainShown, chainsOf } from "./chains.js";

const operationShown = (model, shown) => chainShown(chainsOf(model), shown).steps[0];

export function scoringCard(model, choice, shown) {
  const [action, options, more] = [new Action(), new ReadOptions(), new Disclosure()];
  let file = null;

  function choose(chosen) {
    file = chosen;
    action.clear();
  }

  async function score() {
    const weights = choice.require();
    const data = await formWith(file, {
      operation: operationShown(model, shown).name,
      weights,
      ...options.changes,
    });
    const name = `${file.name.replace(/\.\w+$/, "")}-scored.csv`;
    const response = await request("POST", route`models/${model.ref}/score`, data).catch((error) => {
      if (!locate(error, OPTION_LABELS).elsewhere) more.isOpen = true;
      throw error;
    });
    await download(response, name);
    const notes = JSON.parse(response.headers.get("Yoto-Notes") ?? "[]").map(sentence);
    return [`Saved as ${name}, scored at λ ${weightsText(weights)}.`, ...notes].join(" ");
  }

  return () => {
    if (operationShown(model, shown).outputs.some(({ type }) => type === "image" || type === "bytes")) {
      return card(
        "Score a file",
        hint("This operation gives a file for each row. Use the command yoto predict."),
      );
    }
    const errors = locate(action.error, OPTION_LABELS);
    return card(
      "Score a file",
      form(
        action,
        score,
        dropZone(
          "File to score",
          file,
          choose,
          "It comes back as CSV, with the predictions after its own columns.",
        ),
        more.view("Reading options", () => options.view(errors)),
        outcome(action, errors.elsewhere),
        h("button", { class: "primary" }, "Score and download"),
      ),
    );
  };
}

export function exportCard(model, choice, shown) {
  const action = new Action();

  async function save(weights) {
    const body = { operation: operationShown(model, shown).name, weights };
    const name = `${model.name}-${model.version}.onnx`;
    await download(await request("POST", route`models/${model.ref}/export`, body), name);
    return `Saved as ${name}, ${weights ? `fixed at λ ${weightsText(weights)}` : "with λ as an input"}.`;
  }

  return () =>
    card(
      "Export",
      hint("An ONNX file, which runs without this server."),
      row(
        actionButton(action, "Export at this point", () => save(choice.require())),
        actionButton(action, "Export with λ as an input", () => save()),
      ),
      outcome(action),
    );
}
