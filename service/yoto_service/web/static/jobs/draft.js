// A job that is being written. Its JSON text is the only state: the form reads the text, and edits it.

import { layout, withoutUnset } from "../lib/format.js";
import { complete, recipesFor, recognise, writeAnswers } from "./recipes.js";

const LINE_WIDTH = 56;

export function jobText({ model, dataset, task, ...settings }) {
  return layout(withoutUnset({ model, dataset, task, ...settings }), undefined, "", LINE_WIDTH);
}

export class Draft {
  constructor(datasets, text = "{}") {
    this.datasets = datasets;
    this.text = text;
  }

  /** The job, or an error while the text is not a JSON object. */
  read() {
    try {
      const job = JSON.parse(this.text);
      if (job?.constructor === Object) return { job };
      return { error: new Error("The job must be a JSON object, in braces.") };
    } catch (error) {
      return { error: new Error(`The job is not valid JSON: ${error.message}`) };
    }
  }

  /** The dataset that a job names, by its id or as the newest upload of a name. */
  datasetOf({ dataset }) {
    return (
      this.datasets.find(({ id }) => id === dataset) ??
      newest(this.datasets.filter(({ name }) => name === dataset))
    );
  }

  edit(change) {
    const { job } = this.read();
    change(job);
    this.text = layout(job, undefined, "", LINE_WIDTH);
  }

  /** Start again on a dataset. What does not depend on its columns stays, and so does a name that was typed. */
  useDataset(dataset) {
    const context = { dataset, datasets: this.datasets };
    const [recipe] = recipesFor(context);
    const date = dataset.columns.find((column) => column.type === "date");
    this.edit((job) => {
      const earlier = this.datasetOf(job);
      if (!job.model || (earlier && job.model === modelNameFor(earlier))) job.model = modelNameFor(dataset);
      job.dataset = dataset.id;
      job.task = recipe ? recipe.task(complete(recipe, context, {})) : {};
      job.split = date && { kind: "time", column: date.name };
      delete job.weights;
    });
  }

  useRecipe(recipe, context) {
    this.edit((job) => {
      const { objectives, kind, ...settings } = job.task ?? {};
      const task = recipe.task(complete(recipe, context, recognise(job.task)?.answers ?? {}));
      job.task = task.kind === kind ? { ...settings, ...task } : task;
      // The weights are those of the earlier objectives.
      delete job.weights;
    });
  }

  answer(name, answer, context) {
    this.edit(({ task }) => {
      const { recipe, answers } = recognise(task);
      writeAnswers(task, complete(recipe, context, { ...answers, [name]: answer }));
    });
  }

  leaveOut(column, isLeftOut) {
    this.edit(({ task }) => {
      const others = (names) => listOf(names).filter((name) => !isSameColumn(name, column));
      const ignore = isLeftOut ? [...others(task.ignore), column] : others(task.ignore);
      task.ignore = ignore.length ? ignore : undefined;
      if (task.inputs) task.inputs = isLeftOut ? others(task.inputs) : [...others(task.inputs), column];
    });
  }

  split(kind, column) {
    this.edit((job) => (job.split = { ...job.split, kind, column }));
  }
}

export function isLeftOut({ ignore, inputs }, column) {
  const lists = (names) => listOf(names).some((name) => isSameColumn(name, column));
  return lists(ignore) || (inputs != null && !lists(inputs));
}

/** Whether an objective predicts a column, or compares its groups. */
export function hasRole({ objectives }, column) {
  const named = Object.values(objectives ?? {}).flatMap((each) => [each?.column, each?.group].flat());
  return named.some((name) => isSameColumn(name, column));
}

export function newest(datasets) {
  return datasets.toSorted((a, b) => new Date(b.created_at) - new Date(a.created_at))[0];
}

/** The server finds a column in any letter case. */
function isSameColumn(written, column) {
  const key = (name) => name.normalize("NFKC").trim().toLowerCase();
  return typeof written === "string" && key(written) === key(column);
}

function listOf(value) {
  return Array.isArray(value) ? value : [];
}

/** A dataset's name may be in any alphabet, but a model's is in ASCII. */
function modelNameFor({ name }) {
  return (
    name
      .normalize("NFKD")
      .replace(/[^\w.-]/g, "")
      .replace(/^[_.-]+|[_.-]+$/g, "") || "model"
  );
}
