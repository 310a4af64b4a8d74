// Trade-offs in plain words, and the task that each stands for.
//
// A recipe is `{title, text, questions, task}`. A question is `{name, label, options}`, where
// `options(context, answers)` lists what may be answered, best first, given the earlier answers. Its name is
// the key that holds the answer in the task's objectives, or in its `styles`.

const SMALLEST_GROUP = 30;
const YES = /^(yes|y|true|1)$/i;

const names = (columns) => columns.map((column) => column.name);
const isClasses = (column) =>
  column.counts && column.distinct >= 2 && (column.type === "category" || column.distinct <= 10);

/** The target is usually the last column. */
const numberTarget = {
  name: "column",
  label: "Number to predict",
  options: ({ dataset }) =>
    names(
      dataset.columns.filter((each) => each.type === "number" && each.distinct > 2 && !each.identifier),
    ).reverse(),
};
const classTarget = {
  name: "column",
  label: "Class to predict",
  options: ({ dataset }) => names(dataset.columns.filter(isClasses)).reverse(),
};
const positive = {
  name: "positive",
  label: "Positive value",
  options({ dataset }, { column }) {
    const counts = dataset.columns.find((each) => each.name === column)?.counts ?? {};
    return Object.keys(counts).sort((a, b) => YES.test(b) - YES.test(a) || counts[a] - counts[b]);
  },
};
const group = {
  name: "group",
  label: "Groups to treat alike",
  options({ dataset }, { column }) {
    const large = (each) => Math.min(...Object.values(each.counts)) >= SMALLEST_GROUP;
    return names(
      dataset.columns.filter((each) => isClasses(each) && each.name !== column && large(each)),
    ).reverse();
  },
};
const painting = {
  name: "style",
  label: "Dataset that holds the style's one picture",
  options: ({ datasets }) => [
    ...new Set(names(datasets.filter((each) => each.rows === 1 && hasPictures(each)))),
  ],
};

const supervised = (objectives) => ({ kind: "supervised", objectives });

const RECIPES = {
  errors: {
    title: "Missed positives against false alarms",
    text: "Catch more of the cases that matter, or raise fewer false ones.",
    questions: [classTarget, positive],
    task: (answers) =>
      supervised({
        false_negative: { kind: "false_negative", ...answers },
        false_positive: { kind: "false_positive", ...answers },
      }),
  },
  parity: {
    title: "Accuracy against parity",
    text: "Give up some accuracy so that groups get a positive answer equally often.",
    questions: [classTarget, positive, group],
    task: ({ column, positive, group }) =>
      supervised({
        error: { kind: "cross_entropy", column },
        parity: { kind: "parity_gap", column, positive, group },
      }),
  },
  costs: {
    title: "Too low against too high",
    text: "Forecast a number when falling short and overshooting cost different amounts.",
    questions: [numberTarget],
    task: (answers) =>
      supervised({ under: { kind: "under", ...answers }, over: { kind: "over", ...answers } }),
  },
  quantile: {
    title: "Any quantile",
    text: "Ask for the median of a number, its 95th percentile, or any level between.",
    questions: [numberTarget],
    task: (answers) => supervised({ quantile: { kind: "quantile", ...answers } }),
  },
  size: {
    title: "Accuracy against size",
    text: "Find how small a classifier can get, and export it at that size.",
    questions: [classTarget],
    task: ({ column }) => supervised({ error: { kind: "cross_entropy", column }, size: { kind: "size" } }),
  },
  vae: {
    title: "Sharp pictures against a simple code",
    text: "A variational autoencoder for every β at once.",
    pictures: true,
    questions: [],
    task: () => ({ kind: "vae" }),
  },
  codec: {
    title: "Picture quality against file size",
    text: "One learned codec for every bit rate.",
    pictures: true,
    questions: [],
    task: () => ({ kind: "codec" }),
  },
  style: {
    title: "A photo's content against a style",
    text: "Repaint photos, as lightly or as boldly as each request asks.",
    pictures: true,
    questions: [painting],
    task: (styles) => ({ kind: "style", styles }),
  },
};

/** The recipes that a dataset has the columns for. Those made for pictures come first. */
export function recipesFor(context) {
  const suits = (recipe) =>
    (!recipe.pictures || hasPictures(context.dataset)) &&
    !Object.values(complete(recipe, context, {})).includes(undefined);
  const suitable = Object.values(RECIPES).filter(suits);
  return [...suitable.filter((each) => each.pictures), ...suitable.filter((each) => !each.pictures)];
}

/** An answer to each of a recipe's questions: the given one if it is still an option, or else the best. */
export function complete(recipe, context, given) {
  const answers = {};
  for (const { name, options } of recipe.questions) {
    const possible = options(context, answers);
    answers[name] = possible.includes(given[name]) ? given[name] : possible[0];
  }
  return answers;
}

/** `{recipe, answers}` if a task is what some recipe writes, whatever names and further keys it was given. */
export function recognise(task) {
  const recipe = Object.values(RECIPES).find((each) => kindsOf(each.task({})) === kindsOf(task));
  if (!recipe) return null;
  const answers = {};
  for (const { name } of recipe.questions) {
    const found = new Set(holders(task, name).map((holder) => holder[name]));
    if (found.size !== 1) return null;
    [answers[name]] = found;
  }
  return { recipe, answers };
}

/** Write answers into a recognised task, and leave the rest of it alone. */
export function writeAnswers(task, answers) {
  for (const [name, answer] of Object.entries(answers)) {
    for (const holder of holders(task, name)) holder[name] = answer;
  }
}

function holders(task, key) {
  return [...Object.values(task.objectives ?? {}), task.styles].filter((each) => each?.[key] != null);
}

function kindsOf(task) {
  const kinds = Object.values(task?.objectives ?? {}).map((objective) => objective?.kind);
  return JSON.stringify([task?.kind, kinds.sort()]);
}

function hasPictures(dataset) {
  return dataset.columns.some((column) => column.type === "image");
}
