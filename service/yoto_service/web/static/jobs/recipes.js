// Trade-offs in plain words, and the task that each stands for.
//
// A recipe is `{title, text, questions, task}`. A question is `{name, label, options}`, where
// `options(context, answers)` lists what may be answered, best first, given the earlier answers.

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
  name: "styles",
  label: "Dataset that holds the style's one picture",
  options: ({ datasets }) => [
    ...new Set(names(datasets.filter((each) => each.rows === 1 && hasPictures(each)))),
  ],
};

const supervised = (objectives) => ({ kind: "supervised", objectives });
const both = (kinds, settings) =>
  supervised(Object.fromEntries(kinds.map((kind) => [kind, { kind, ...settings }])));

const RECIPES = {
  errors: {
    title: "Missed positives against false alarms",
    text: "Catch more of the cases that matter, or raise fewer false ones.",
    questions: [classTarget, positive],
    task: (answers) => both(["false_negative", "false_positive"], answers),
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
    task: (answers) => both(["under", "over"], answers),
  },
  quantile: {
    title: "Any quantile",
    text: "Ask for the median of a number, its 95th percentile, or any level between.",
    questions: [numberTarget],
    task: (answers) => both(["quantile"], answers),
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
    task: ({ styles }) => ({ kind: "style", styles: { style: styles } }),
  },
};

/** The recipes that a dataset has the columns for, by name. Those made for pictures come first. */
export function recipesFor(context) {
  const suits = ([, recipe]) =>
    (!recipe.pictures || hasPictures(context.dataset)) &&
    ask(recipe, context, {}).every((each) => each.options.length);
  const suitable = Object.entries(RECIPES).filter(suits);
  return new Map(suitable.sort(([, a], [, b]) => !a.pictures - !b.pictures));
}

/** A recipe's questions, each with its options and its `answer`: the given one if it is still an option. */
export function ask(recipe, context, given) {
  const answers = {};
  return recipe.questions.map(({ name, label, options: find }) => {
    const options = find(context, answers);
    answers[name] = options.includes(given[name]) ? given[name] : options[0];
    return { name, label, options, answer: answers[name] };
  });
}

function hasPictures(dataset) {
  return dataset.columns.some((column) => column.type === "image");
}
