// The questions that write a job.

import { go, remember } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { field, nameInput, select, tick } from "../lib/forms.js";
import { card, disclosure, notice } from "../lib/widgets.js";
import { ask, recipesFor } from "./recipes.js";

/** Calls `changed(job)` now and after each answer. The answers are kept in the address. */
export function guideCard(context, query, changed) {
  const { dataset, datasets } = context;
  const recipes = recipesFor(context);
  const given = { recipe: recipes.keys().next().value, model: dataset.name.replace(/[^\w.-]+/g, "").replace(/^[_.-]+/, "") || "model", ...Object.fromEntries(query) };
  const ignored = new Set(JSON.parse(given.ignore ?? "[]"));
  const dates = dataset.columns.filter((column) => column.type === "date").map((column) => column.name);
  const questions = h("div", { class: "fields" });

  function write() {
    const recipe = recipes.get(given.recipe);
    const asked = recipe ? ask(recipe, context, given) : [];
    const task = recipe?.task(Object.fromEntries(asked.map(({ name, answer }) => [name, answer]))) ?? {};
    if (task.objectives && ignored.size) task.ignore = [...ignored];
    leaving.hidden = !task.objectives;
    const time = given.split ?? dates[0];
    const split = dates.length ? (time ? { kind: "time", column: time } : { kind: "random" }) : undefined;
    changed({ model: given.model, dataset: nameOf(dataset, context), task, split });
    return asked;
  }

  function showQuestions() {
    const focused = questions.contains(document.activeElement) && document.activeElement.name;
    const control = ({ name, options, answer }) => select({ name, onchange: answered }, options, answer);
    fill(
      questions,
      write().map((question) => field(question.label, control(question))),
    );
    if (focused) questions.querySelector(`[name=${focused}]`).focus();
  }

  function answered({ target: { name, value } }) {
    given[name] = value;
    remember({ [name]: value });
    showQuestions();
  }

  function toggled({ target: { value, checked } }) {
    ignored[checked ? "add" : "delete"](value);
    remember({ ignore: ignored.size ? JSON.stringify([...ignored]) : null });
    write();
  }

  const leaving = disclosure(
    "Leave out columns",
    h(
      "div",
      { class: "row" },
      dataset.columns.map(({ name }) =>
        tick({ type: "checkbox", value: name, checked: ignored.has(name), onchange: toggled }, name),
      ),
    ),
  );
  const choices = Array.from(recipes, ([value, { title, text }]) =>
    tick(
      { type: "radio", name: "recipe", value, checked: value === given.recipe, onchange: answered },
      h("strong", null, title),
      h("span", { class: "hint" }, text),
    ),
  );
  const splits = [
    ...dates.map((name) => [name, `The latest rows, by ${name}`]),
    ["", "Rows picked at random"],
  ];
  const sources = datasets.map((each) => [each.id, `${each.name} (${count(each.rows, "row")})`]);
  const switched = (event) => go("train", null, { dataset: event.target.value });
  showQuestions();
  return card(
    "What should each request be able to choose?",
    field("Dataset", select({ name: "dataset", onchange: switched }, sources, dataset.id)),
    choices.length
      ? h("div", { class: "choices", role: "radiogroup", "aria-label": "Trade-off" }, choices)
      : notice("No ready-made trade-off suits these columns. Write the task in the job."),
    questions,
    dates.length > 0 &&
      field("Rows to test on", select({ name: "split", onchange: answered }, splits, given.split)),
    field(
      "Model name",
      nameInput({ name: "model", value: given.model, required: true, oninput: answered }),
      "Under a name that exists this adds a version, which goes live only when you promote it.",
    ),
    leaving,
  );
}

/** A name stands for its newest upload, so an older one goes by its id. */
function nameOf(dataset, { datasets }) {
  const isNewer = (other) =>
    other.name === dataset.name && new Date(other.created_at) > new Date(dataset.created_at);
  return datasets.some(isNewer) ? dataset.id : dataset.name;
}
