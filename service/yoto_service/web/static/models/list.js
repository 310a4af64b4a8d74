// The models, or the way to a first one.

import { href } from "../lib/address.js";
import { list, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment } from "../lib/format.js";
import { badge, card, empty, heading, hint, link, table } from "../lib/widgets.js";

const COLUMNS = [
  { title: "Name", cell: (model) => link(href("models", model.name), model.name) },
  { title: "Live", cell: (model) => model.aliases.live && badge(`version ${model.aliases.live}`, "good") },
  { title: "Versions", class: "number", cell: (model) => count(model.versions.length) },
  { title: "Presets", class: "wide", cell: (model) => model.presets.map((name) => badge(name)) },
  { title: "Changed", cell: (model) => moment(model.updated_at) },
];

const STEPS = [
  ["Upload data", "A table as you saved it, or pictures."],
  ["Name the trade-off", "Such as missed positives against false alarms."],
  ["Pick your point", "With a slider or a goal, and change it whenever you like."],
];

export async function modelsView() {
  const models = await list(route`models`);
  if (models.length) {
    const train = link(href("train"), "Train a model", "button primary");
    return [
      heading("Models", "Open one to see its front and choose a point on it.", train),
      card("All models", table("Models", COLUMNS, models)),
    ];
  }
  const steps = STEPS.map(([title, text]) => h("li", null, h("strong", null, title), hint(text)));
  return [
    heading("Models"),
    empty(
      "Train once, choose the trade-off per request",
      "There are no models yet. It takes three steps.",
      h("ol", { class: "steps" }, steps),
      link(href("datasets"), "Upload data", "button primary"),
    ),
  ];
}
