// What the chosen λ achieves. Figures of another λ are never shown in its place.

import { polyline } from "../lib/chart.js";
import { h, svg } from "../lib/dom.js";
import { sentence } from "../lib/failures.js";
import { count, measured, weightsText } from "../lib/format.js";
import { button } from "../lib/forms.js";
import { badge, card, Disclosure, hint, notice, pending } from "../lib/widgets.js";
import { usualAxes } from "./quantities.js";

export const NO_POINT = "No point is chosen. Put the weights or the goal right, or pick a preset.";

/** The quantities that the job's terms, the usual axes or the goal are about. */
export function mainQuantities({ space }, { quantities, front, goal }) {
  const axes = usualAxes(quantities, front, space);
  const named = goal ? [goal.maximize, goal.minimize, ...Object.keys(goal.subject_to ?? {})] : [];
  const inGoal = named.map((name) => quantities.find((each) => each.name === name));
  return quantities.filter(
    (each) => each.kind !== "weight" && (each.term || [...axes, ...inGoal].includes(each)),
  );
}

export function metricsCard(model, choice) {
  const { space } = model;
  const more = new Disclosure();

  function figures(weights) {
    const { front, quantities } = choice;
    const point = space.pointAt(front, weights);
    if (!point) {
      const nearest = space.complete(space.nearest(front, weights).weights);
      const move = button(`Go to the nearest that was: ${weightsText(nearest)}`, () =>
        choice.useWeights(nearest),
      );
      return notice(["These weights can be served, but were not measured.", move], "warn");
    }
    const main = mainQuantities(model, choice);
    const others = quantities.filter((each) => each.kind !== "weight" && !main.includes(each));
    const tiles = (shown) =>
      h(
        "dl",
        { class: "tiles" },
        shown.map((quantity) => tile(quantity, point, front, space)),
      );
    const source = [
      point.isEstimated && "Estimated between the two measured points on either side.",
      front.supplied && "These figures came with the model, and were not measured here.",
      front.method && sentence(front.method),
    ];
    return [
      tiles(main),
      hint(source.filter(Boolean).join(" ")),
      others.length > 0 && more.view("More figures", () => tiles(others)),
    ];
  }

  return () => {
    const { weights, pending: isPending } = choice.point;
    return card(
      ["What it achieves", hint(`On ${count(choice.front.rows, "held-out row")}, with 95% intervals`)],
      pending(isPending, weights ? figures(weights) : notice(isPending ? "Looking…" : NO_POINT)),
    );
  };
}

function tile(quantity, point, front, space) {
  const found = quantity.at(point);
  const [value, low, high] = found ? measured(found) : ["–"];
  const isNamedOtherwise = quantity.term && quantity.term !== quantity.name;
  return h(
    "div",
    { key: quantity.title },
    h("dt", null, h("span", null, quantity.title), isNamedOtherwise && [" ", badge(quantity.term, "accent")]),
    h("dd", { class: "value" }, value),
    h("dd", { class: "hint" }, found ? `${low} to ${high}` : "undefined here"),
    space.ranges.length === 1 && h("dd", null, sparkline(quantity, point, front, space.ranges[0])),
    quantity.meaning && h("dd", { class: "hint" }, quantity.meaning),
  );
}

/** A quantity along the one slider. Its scale takes in the intervals, so that noise looks flat. */
function sparkline(quantity, chosen, { points }, range) {
  const known = points.filter(quantity.at);
  const least = Math.min(...known.map((point) => quantity.at(point).low));
  const most = Math.max(...known.map((point) => quantity.at(point).high));
  const place = (point) => [
    range.share(point.weights[range.name]),
    (most - quantity.at(point).value) / (most - least) || 0,
  ];
  return svg(
    "svg",
    { class: "sparkline", viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true },
    polyline(known.map(place), "line"),
    quantity.at(chosen) && polyline([place(chosen), place(chosen)], "chosen"),
  );
}
