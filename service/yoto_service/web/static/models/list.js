// The models, or the way to a first one.

import { href } from "../lib/address.js";
import { list, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment } from "../lib/format.js";
import { textInput } from "../lib/forms.js";
import { badge, card, empty, heading, hint, link, listing } from "../lib/widgets.js";

const COLUMNS = [
  { title: "Name", cell: (model) => link(href("models", model.name), model.name) },
  { title: "Live", class: "brief", cell: liveBadge },
  { title: "Versions", class: "number", cell: (model) => count(model.versions.length) },
  { title: "Presets", class: "wide", cell: (model) => model.presets.map((name) => badge(name)) },
  { title: "Changed", class: "brief", cell: (model) => moment(model.updated_at) },
];

const STEPS = [
  ["Upload data", "A table as you saved it, or pictures."],
  ["Name the trade-off", "Such as missed positives against false alarms."],
  ["Pick your point", "With a slider or a goal, and change it whenever you like."],
];

export async function modelsScreen({ query }) {
  const models = await list(route`models`);
  if (!models.length) return { title: "Models", view: welcome };
  let search = query.get("search") ?? "";

  function view() {
    const found = models.filter(({ name }) => name.toLowerCase().includes(search.trim().toLowerCase()));
    const box = textInput(search, (text) => (search = text), {
      type: "search",
      placeholder: "Find by name",
      "aria-label": "Find by name",
    });
    return [
      heading(
        "Models",
        "Open one to see its front and choose a point on it.",
        link(href("train"), "Train a model", "button primary"),
      ),
      card(
        ["All models", box],
        found.length
          ? listing("Models", COLUMNS, found, ({ name }) => name)
          : hint("No model has such a name."),
      ),
    ];
  }

  return { title: "Models", view, query: () => ({ search: search || null }) };
}

function liveBadge({ aliases: { live }, error }) {
  if (error) return badge("unreadable", "warn");
  return live ? badge(`version ${live}`, "good") : badge("none", "warn");
}

function welcome() {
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
