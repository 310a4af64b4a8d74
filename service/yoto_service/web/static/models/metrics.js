// What the chosen λ achieves. Only measured points have figures, so nothing here is interpolated.

import { fill, h } from "../lib/dom.js";
import { count, measured, weightsText } from "../lib/format.js";
import { card, gauge, hint } from "../lib/widgets.js";
import { extent } from "./quantities.js";

export function metricsCard({ front, space, quantities }, choice) {
  const ofKind = (kind) => quantities.filter((quantity) => quantity.kind === kind);
  const shown = ofKind("metric").length > 2 ? ofKind("metric") : [...ofKind("metric"), ...ofKind("loss")];
  const tiles = h("dl", { class: "tiles" });
  const source = hint();
  choice.watch(() => {
    const point = space.nearest(choice.weights);
    const weights = space.complete(point.weights);
    const isExact = space.ranges.every(({ name }) => weights[name] === choice.weights[name]);
    fill(
      tiles,
      shown.map((quantity) => tile(quantity, point, front)),
    );
    const where = isExact ? "" : `At the nearest measured λ (${weightsText(weights)}) · `;
    fill(source, `${where}${count(front.rows, "held-out row")}, with 95% intervals`);
  });
  return card(["What it achieves", source], tiles);
}

function tile(quantity, point, front) {
  const found = quantity.at(point);
  const [value, low, high] = found ? measured(found) : ["–"];
  const [least, most] = extent(quantity, front);
  return h(
    "div",
    null,
    h("dt", { title: quantity.title }, quantity.title),
    h("dd", { class: "value" }, value),
    h("dd", { class: "hint" }, found ? `${low} to ${high}` : "undefined here"),
    h("dd", null, gauge((found?.value - least) / (most - least))),
  );
}
