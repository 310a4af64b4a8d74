// A slider for each ranged term.

import { h } from "../lib/dom.js";
import { failure } from "../lib/failures.js";
import { number, weightsText } from "../lib/format.js";
import { radios, textInput } from "../lib/forms.js";
import { card, hint } from "../lib/widgets.js";
import { aboutTerm, weightMeaning } from "./words.js";

export function slidersCard(model, choice) {
  const { ranges, fixed, takesTurns } = model.space;
  return () =>
    card(
      "Trade-off",
      takesTurns ? turns(model, choice) : ranges.map((range) => slider(model, choice, range)),
      !ranges.length &&
        h("p", null, "This version was trained at one λ. Give a term a range to get a slider."),
      Object.keys(fixed).length > 0 && hint(`Fixed in training: ${weightsText(fixed)}`),
    );
}

function slider({ space, info }, choice, range) {
  const { name, low, high } = range;
  const { weights, problem, term } = choice.point;
  const stops = space.stops(range);
  // Without a point, the thumb stays as near to the typed weight as it can.
  const weight =
    weights?.[name] ?? Math.min(Math.max(Number(choice.textOf(name) || range.middle) || low, low), high);
  const distances = stops.map((stop) => Math.abs(range.share(stop) - range.share(weight)));
  const position = distances.indexOf(Math.min(...distances));
  const meaning = weights && weightMeaning(info, name, { ...space.fixed, ...weights });
  const isWrong = choice.by === "weights" && term === name;
  const exact = textInput(choice.textOf(name), (text) => choice.useWeights({ [name]: text }), {
    inputmode: "decimal",
    "aria-label": `Exact weight of ${name}`,
    "aria-invalid": isWrong || null,
  });
  const track = h("input", {
    type: "range",
    max: stops.length - 1,
    value: position,
    "--share": position / (stops.length - 1),
    "aria-label": name,
    "aria-valuetext": `${number(weight)}. ${meaning ?? ""}`,
    oninput: (event) => choice.useWeights({ [name]: stops[event.target.value] }),
  });
  const [lowEnd, highEnd] = aboutTerm(info, name).ends;
  return h(
    "div",
    { class: "slider" },
    h("div", { class: "spread" }, h("strong", null, `λ ${name}`), exact),
    track,
    h(
      "div",
      { class: "spread hint" },
      h("span", null, `${number(low, 3)}: ${lowEnd}`),
      h("span", null, `${number(high, 3)}: ${highEnd}`),
    ),
    meaning && h("p", { class: "meaning" }, meaning),
    isWrong && failure(problem),
  );
}

function turns({ space }, choice) {
  const names = space.ranges.map(({ name }) => name);
  const chosen = names.find((name) => choice.point.weights?.[name] === 1);
  const choose = (name) => choice.useWeights(space.complete({ [name]: 1 }));
  return radios(
    "Task",
    "stack tight",
    chosen,
    names.map((name) => [name, name]),
    choose,
  );
}
