// The form that chooses λ by what it should achieve. Each edit takes effect at once.

import { h } from "../lib/dom.js";
import { failure } from "../lib/failures.js";
import { number, weightsText } from "../lib/format.js";
import { button, select, textInput } from "../lib/forms.js";
import { card, notice } from "../lib/widgets.js";
import { closestLimits, limitText, SIDES } from "./goals.js";
import { extent } from "./quantities.js";

const DIRECTIONS = [
  ["maximize", "Highest"],
  ["minimize", "Lowest"],
];
const CONFIDENCES = [0.5, 0.8, 0.9, 0.95, 0.99];

export function goalCard(model, choice) {
  function onsubmit(event) {
    event.preventDefault();
    choice.editGoal();
  }

  return () => {
    if (!model.space.ranges.length) return null;
    const { direction, aim, limits, confidence } = choice.draft;
    const set = (key) => (value) => choice.editGoal((draft) => (draft[key] = value));
    const confidences = [...new Set([...CONFIDENCES, confidence])].map((each) => [
      each,
      `${number(100 * each)}% confidence`,
    ]);
    const addLimit = () => choice.editGoal((draft) => draft.limits.push(choice.usualLimit()));
    return card(
      "Or state a goal",
      h(
        "form",
        { class: "stack tight", onsubmit },
        h(
          "div",
          { class: "aim" },
          select(direction, DIRECTIONS, set("direction"), { "aria-label": "Direction" }),
          select(aim, namesOf(choice), set("aim"), { "aria-label": "Aim" }),
        ),
        limits.map((_, index) => limitRow(choice, index)),
        h(
          "div",
          { class: "spread" },
          button("Add a limit", addLimit, { class: "quiet", "data-repeats": true }),
          select(confidence, confidences, set("confidence"), { "aria-label": "Confidence" }),
        ),
        h("button", null, "Find the point"),
        choice.goal && verdict(choice),
      ),
    );
  };
}

/** The options of a menu of what a goal can name. A name that a metric and a term share means the metric. */
function namesOf({ quantities }) {
  const named = quantities.filter(({ kind }) => kind !== "weight");
  return named
    .filter((quantity) => named.find(({ name }) => name === quantity.name) === quantity)
    .map(({ name, title }) => [name, title]);
}

function limitRow(choice, index) {
  const { name, side, text, each } = choice.draft.limits[index];
  const set = (key) => (value) => choice.editGoal((draft) => (draft.limits[index][key] = value));
  const remove = () => choice.editGoal((draft) => draft.limits.splice(index, 1));
  const quantity = choice.quantities.find((known) => known.name === name);
  const placeholder =
    quantity &&
    extent(quantity, choice.front)
      .map((end) => number(end, 2))
      .join(" to ");
  const segmented = choice.quantities.filter((known) => known.name.startsWith(`${name}[`));
  const columns = new Set(segmented.map((known) => known.name.slice(name.length + 1).split(":")[0]));
  const scopes = [
    [null, "for all rows together"],
    ...Array.from(columns, (column) => [column, `for each ${column}`]),
  ];
  return h(
    "div",
    { class: "limit" },
    select(name, namesOf(choice), set("name"), { "aria-label": "Limit on" }),
    button("×", remove, { class: "quiet", "aria-label": "Remove this limit" }),
    select(side, Object.entries(SIDES), set("side"), { "aria-label": "Side" }),
    textInput(text, set("text"), { inputmode: "decimal", placeholder, "aria-label": "Limit" }),
    (each || columns.size > 0) &&
      select(each, scopes, set("each"), { "aria-label": "Rows that it holds for" }),
  );
}

function verdict(choice) {
  const { weights, notes, problem, pending } = choice.point;
  if (pending) return notice("Looking…");
  if (!problem)
    return [notice(`Met at λ ${weightsText(weights)}.`, "good"), notes.map((note) => notice(note, "warn"))];
  const closest = closestLimits(choice.draft.limits, problem.message);
  const accept = () => choice.editGoal((draft) => (draft.limits = closest));
  return failure(problem, closest && button(`Use ${closest.map(limitText).join(", ")}`, accept));
}
