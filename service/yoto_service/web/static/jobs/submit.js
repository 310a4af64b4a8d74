// A new job. The JSON is what gets submitted; the guide only writes into it.

import { go, href } from "../lib/address.js";
import { call, get, list, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { layout, withoutUnset } from "../lib/format.js";
import { clearFailure, field, form } from "../lib/forms.js";
import { card, empty, heading, link } from "../lib/widgets.js";
import { guideCard } from "./guide.js";

export async function submitView({ query, signal }) {
  const title = heading(
    "Train a model",
    "One run covers the whole trade-off. You pick the point afterwards.",
  );
  const editor = h("textarea", {
    "data-catch-all": true,
    class: "code",
    rows: 18,
    spellcheck: "false",
    wrap: "off",
  });
  const halves = h("div", { class: "halves" });
  const element = form(submit, halves);

  async function submit() {
    const job = await call("POST", route`jobs`, read(editor));
    if (!signal.aborted) go("jobs", job.id);
  }

  if (query.has("from")) {
    editor.value = specText(await get(route`jobs/${query.get("from")}`));
  } else {
    const datasets = await list(route`datasets`);
    if (!datasets.length) {
      const upload = link(href("datasets"), "Upload data", "button primary");
      return [title, empty("No datasets yet", "A job needs data to train on.", upload)];
    }
    const dataset = query.has("dataset")
      ? await get(route`datasets/${query.get("dataset")}`)
      : newest(datasets);
    if (!datasets.some(({ id }) => id === dataset.id)) datasets.push(dataset);
    let written;
    halves.append(
      guideCard({ dataset, datasets }, query, (job) => {
        clearFailure(element);
        try {
          editor.value = layout(written ? merge(written, job, read(editor)) : job, undefined, "", 56);
          written = job;
        } catch {
          editor.ariaInvalid = true; // a half-typed edit stays, and submitting says what is wrong with it
        }
      }),
    );
  }
  const help = 'Edit it freely, for instance to add "steps" or "weights".';
  halves.append(
    card("Job", field("As JSON", editor, help), h("button", { class: "primary" }, "Start training")),
  );
  return [title, element];
}

export function specText({ spec: { model, dataset, task, ...settings } }) {
  return layout(withoutUnset({ model, dataset, task, ...settings }));
}

function newest(datasets) {
  return datasets.reduce((a, b) => (new Date(b.created_at) > new Date(a.created_at) ? b : a));
}

function read(editor) {
  try {
    return JSON.parse(editor.value);
  } catch (error) {
    throw new Error(`The job is not valid JSON (${error.message})`);
  }
}

/** Apply to `edited` whatever changed from `before` to `after`. */
function merge(before, after, edited) {
  if (JSON.stringify(before) === JSON.stringify(after)) return edited;
  if (![before, after, edited].every((each) => each?.constructor === Object)) return after;
  const keys = Object.keys({ ...after, ...edited });
  return Object.fromEntries(keys.map((key) => [key, merge(before[key], after[key], edited[key])]));
}
