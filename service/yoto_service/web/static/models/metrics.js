// What the chosen λ achieves. Only measured points have figures, so nothing here is interpolated.

import { polyline } from "../lib/chart.js";
import { fill, h, svg } from "../lib/dom.js";
import { count, measured, weightsText } from "../lib/format.js";
import { card, hint } from "../lib/widgets.js";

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
      shown.map((quantity) => tile(quantity, point, space)),
    );
    const where = isExact ? "" : `At the nearest measured λ (${weightsText(weights)}) · `;
    fill(source, `${where}${count(front.rows, "held-out row")}, with 95% intervals`);
  });
  return card(["What it achieves", source], tiles);
}

function tile(quantity, point, space) {
  const found = quantity.at(point);
  const [value, low, high] = found ? measured(found) : ["–"];
  return h(
    "div",
    null,
    h("dt", { title: quantity.title }, quantity.title),
    h("dd", { class: "value" }, value),
    h("dd", { class: "hint" }, found ? `${low} to ${high}` : "undefined here"),
    space.ranges.length === 1 && h("dd", null, sparkline(quantity, point, space)),
  );
}

/** A quantity along the one slider. Its scale takes in the intervals, so that noise looks flat. */
function sparkline(quantity, chosen, { points, ranges: [range] }) {
  const known = points.filter(quantity.at);
  const least = Math.min(...known.map((point) => quantity.at(point).low));
  const most = Math.max(...known.map((point) => quantity.at(point).high));
  const place = (point) => [
    range.share(point.weights[range.name]),
    (most - quantity.at(point).value) / (most - least) || 0,
  ];
  return svg(
    "svg",
    { class: "sparkline", viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" },
    polyline(known.map(place), "line"),
    quantity.at(chosen) && polyline([place(chosen), place(chosen)], "chosen"),
  );
}
