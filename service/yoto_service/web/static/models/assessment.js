// Measuring a version again: on newer data, and against separate models at fixed λ.

import { href } from "../lib/address.js";
import { call, list, route } from "../lib/api.js";
import { confirm, insisting } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { failure, locate } from "../lib/failures.js";
import { count, moment, number, weightsText } from "../lib/format.js";
import { actionButton, field, form, outcome, select, textInput } from "../lib/forms.js";
import { card, hint, link, listing } from "../lib/widgets.js";
import { Action, poll, Query } from "../lib/work.js";
import { isActive, statusBadge } from "../jobs/job.js";

/** A menu of the server's datasets, after an entry for none of them. */
export function datasetMenu(datasets, chosen, change, none) {
  const { value = [] } = datasets.get(null, () => list(route`datasets`));
  const options = value.map((each) => [
    each,
    `${each.name} (${count(each.rows, "row")}, ${moment(each.created_at)})`,
  ]);
  return select(chosen, [[null, none], ...options], change);
}

export function evaluationCard(model, choice) {
  const [action, datasets] = [new Action(), new Query()];
  const labels = { dataset: "Newer data", by: "Also for each", name: "Keep it as" };
  const state = { dataset: null, by: null, name: "" };

  async function evaluate() {
    const { dataset, by } = state;
    if (!dataset) throw new Error("dataset: choose one, after uploading it under Datasets");
    const name = state.name.trim() || dataset.name;
    if (Object.hasOwn(model.evaluations, name)) {
      await confirm(
        `Replace the evaluation ${name}?`,
        "Presets that rest on it will follow the new figures at once.",
        "Replace",
      );
    }
    const path = route`models/${model.ref}/evaluate`;
    const { front } = await model.change(() =>
      insisting("Evaluate", (force) => call("POST", path, { dataset: dataset.id, by, name, force })),
    );
    choice.useEvaluation(name);
    return `Measured on ${count(front.rows, "row")}, as ${name}. The menu at the top chooses which rows count.`;
  }

  return () => {
    const errors = locate(action.error, labels);
    const groups = (state.dataset?.columns ?? [])
      .filter((column) => column.counts)
      .map((column) => column.name);
    const controls = {
      dataset: datasetMenu(
        datasets,
        state.dataset,
        (dataset) => Object.assign(state, { dataset, by: null }),
        "Choose a dataset",
      ),
      by: select(state.by, [[null, "No groups"], ...groups], (by) => (state.by = by)),
      name: textInput(state.name, (name) => (state.name = name), { placeholder: state.dataset?.name }),
    };
    const fields = Object.entries(controls).map(([key, control]) =>
      field(labels[key], control, { error: errors.at(key) }),
    );
    return card(
      "Evaluate on newer data",
      form(
        action,
        evaluate,
        h("div", { class: "fields" }, fields),
        h("div", null, h("button", null, "Evaluate")),
        outcome(action, errors.elsewhere),
      ),
    );
  };
}

export function auditCard(model, signal) {
  const [action, audits] = [new Action(), new Query()];
  let isRunning = false;
  poll(signal, () => isRunning && audits.forget());

  async function start() {
    const effect =
      "This queues a training job for each corner of the ranges, and one inside. They add no versions.";
    await confirm(`Audit version ${model.version}?`, effect, "Queue the jobs");
    await call("POST", route`models/${model.ref}/audit`);
    audits.forget();
  }

  const share = (gap) => `${number(100 * gap, 2)}%`;
  const columns = [
    {
      title: "λ",
      cell: (point) => link(href("jobs", point.job), weightsText(model.space.complete(point.weights))),
    },
    { title: "Status", cell: (point) => [statusBadge(point), point.error] },
    {
      title: "This model's loss",
      class: "number",
      cell: (point) => point.conditioned != null && number(point.conditioned),
    },
    {
      title: "Separate model's",
      class: "number",
      cell: (point) => point.fixed != null && number(point.fixed),
    },
    { title: "Gap", class: "number", cell: (point) => point.gap != null && share(point.gap) },
  ];
  const result = ({ points, mean_gap: mean, worst_gap: worst }) => [
    listing("Audit", columns, points),
    mean != null && h("p", null, `The gap is ${share(mean)} on average, and ${share(worst)} at worst.`),
  ];

  return () => {
    const { value = [], error } = audits.get(null, () => list(route`models/${model.ref}/audits`));
    isRunning = value.some((audit) => audit.points.some(isActive));
    return card(
      ["Audit", actionButton(action, "Start an audit", start)],
      hint(
        "Trains a separate model at each of a few λ. A positive gap is what one model for all λ gives away.",
      ),
      outcome(action),
      failure(error),
      value.map(result),
    );
  };
}
