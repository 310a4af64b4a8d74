// The questions that write a job.

import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { count, moment } from "../lib/format.js";
import { checkbox, field, radios, select, textInput } from "../lib/forms.js";
import { card, hint, link, notice, row } from "../lib/widgets.js";
import { hasRole, isLeftOut } from "./draft.js";
import { recipesFor, recognise } from "./recipes.js";

const TITLE = "What should each request be able to choose?";
const PRIORITIES = [
  [10, "High"],
  [0, "Normal"],
  [-10, "Low"],
];

/** The labels of the controls that are on show for a job, by the key that each one writes. */
export function guideLabels(job) {
  const questions = recognise(job?.task)?.recipe.questions ?? [];
  return {
    dataset: "Dataset",
    model: "Model name",
    priority: "Priority",
    "split.kind": "Rows to test on",
    "split.column": "Rows to test on",
    ...Object.fromEntries(questions.map(({ name, label }) => [name, label])),
  };
}

/** The columns that the job would use, although it is not settled how to read them. */
export function unsettledInputs(dataset, { task }) {
  if (!task?.objectives) return [];
  return dataset.columns.filter(({ name, unsettled }) => unsettled && !isLeftOut(task, name));
}

/** `errors` comes from `locate`, with `guideLabels`. */
export function guideCard(draft, errors) {
  const { job } = draft.read();
  if (!job) return card(TITLE, notice("The questions come back when the JSON has been mended.", "warn"));
  const dataset = draft.datasetOf(job);
  const sources = draft.datasets.map((each) => [
    each,
    `${each.name} (${count(each.rows, "row")}, ${moment(each.created_at)})`,
  ]);
  const set = (key) => (value) => draft.edit((edited) => (edited[key] = value));
  return card(
    TITLE,
    field(
      "Dataset",
      select(
        dataset ?? String(job.dataset ?? ""),
        sources,
        (chosen) => chosen.id && draft.useDataset(chosen),
      ),
      { error: errors.at("dataset") },
    ),
    dataset && taskQuestions(draft, job, dataset, errors),
    dataset && job.task?.objectives && inputQuestions(draft, job, dataset),
    h(
      "div",
      { class: "fields" },
      field("Rows to test on", splitMenu(draft, job, dataset), {
        error: errors.at("split.kind") ?? errors.at("split.column"),
      }),
      field("Priority", select(job.priority ?? 0, PRIORITIES, set("priority")), {
        error: errors.at("priority"),
      }),
    ),
    field("Model name", textInput(job.model ?? "", set("model"), { required: true }), {
      help: "Under a name that exists this adds a version, which goes live only when you promote it.",
      error: errors.at("model"),
    }),
  );
}

function taskQuestions(draft, { task }, dataset, errors) {
  const context = { dataset, datasets: draft.datasets };
  const { recipe, answers } = recognise(task) ?? {};
  const recipes = [...new Set([...recipesFor(context), recipe])].filter(Boolean);
  if (!recipes.length)
    return notice("No ready-made trade-off suits these columns. Write the task in the JSON.");
  const choices = recipes.map((each) => [
    each,
    [h("strong", null, each.title), h("span", { class: "hint" }, each.text)],
  ]);
  const question = ({ name, label, options }) =>
    field(
      label,
      select(answers[name], options(context, answers), (answer) => draft.answer(name, answer, context)),
      { error: errors.at(name) },
    );
  return [
    radios("Trade-off", "choices", recipe, choices, (chosen) => draft.useRecipe(chosen, context)),
    recipe
      ? h("div", { class: "fields" }, recipe.questions.map(question))
      : hint("The JSON has a task of your own. Choosing a trade-off replaces it."),
  ];
}

function inputQuestions(draft, job, dataset) {
  const { task } = job;
  const tick = ({ name }) => checkbox(isLeftOut(task, name), (isOut) => draft.leaveOut(name, isOut), name);
  const unsettled = unsettledInputs(dataset, job).map(({ name }) => name);
  return [
    h(
      "fieldset",
      { class: "field" },
      h("legend", null, "Columns to leave out"),
      row(dataset.columns.filter(({ name }) => !hasRole(task, name)).map(tick)),
      hint("Leave out any that you will not know when you ask for a prediction."),
    ),
    unsettled.length > 0 &&
      notice(
        [
          `It is not settled how to read ${unsettled.join(", ")}. `,
          link(href("datasets", dataset.id), "Answer the dataset's questions"),
          ", or leave that out.",
        ],
        "warn",
      ),
  ];
}

function splitMenu(draft, { split }, dataset) {
  const columns = dataset?.columns ?? [];
  const dates = columns.filter((column) => column.type === "date");
  const repeated = columns.filter(
    ({ type, distinct }) => type !== "image" && distinct > 2 && distinct < dataset.rows,
  );
  const option = (label, kind, column) => [JSON.stringify({ kind, column }), label];
  const options = [
    option("As suits the data"),
    option("Rows picked at random", "random"),
    ...dates.map(({ name }) => option(`The latest, by ${name}`, "time", name)),
    ...repeated.map(({ name }) => option(`Those with a new ${name}`, "group", name)),
  ];
  const [chosen] = option("", split?.kind, split?.column);
  return select(chosen, options, (value) => {
    const { kind, column } = JSON.parse(value);
    draft.split(kind, column);
  });
}
