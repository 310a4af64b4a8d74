// A chart for each loss term, drawn from a job's events.

import { chart, legend, polyline } from "../lib/chart.js";
import { h, svg } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { oneAtATime } from "../lib/pacing.js";
import { card, hint } from "../lib/widgets.js";

export function curvesCard() {
  const grid = h("div", { class: "multiples" });
  const element = card(
    ["Loss terms", legend(["line", "training"], ["held", "validation"])],
    grid,
    hint("Each term before weighting, averaged over the range of λ, by step."),
  );
  element.hidden = true;
  const drawers = new Map();
  let reports = [];
  let steps = 1;

  function addTerm(term) {
    const series = (type) =>
      reports
        .filter((each) => each.type === type && Number.isFinite(each.losses[term]))
        .map((each) => [each.step, each.losses[term]]);
    const latest = h("span", { class: "muted" });
    const plot = chart(`The loss ${term} by step`, () => {
      const [training, validation] = ["progress", "validation"].map(series);
      latest.textContent = training.length ? number(training.at(-1)[1]) : "";
      return {
        x: { values: [0, steps], label: (step) => count(step) },
        y: { values: [...training, ...validation].map(([, loss]) => loss) },
        marks(x, y) {
          const pixels = (points) => points.map(([step, loss]) => [x(step), y(loss)]);
          return [
            polyline(pixels(training), "line"),
            polyline(pixels(validation), "held"),
            pixels(validation).map(([cx, cy]) => svg("circle", { class: "held", cx, cy, r: 2.5 })),
          ];
        },
      };
    });
    grid.append(h("figure", null, h("figcaption", null, h("strong", null, term), latest), plot.element));
    drawers.set(term, plot.draw);
    element.hidden = false;
  }

  const redraw = oneAtATime(async () => {
    await new Promise(requestAnimationFrame);
    for (const draw of drawers.values()) draw();
  });

  function add(event) {
    steps = event.steps ?? steps;
    // A run that goes on from a checkpoint does the steps after it again.
    if (event.type === "started") reports = reports.filter((each) => each.step <= (event.resumed_from ?? 0));
    if (event.losses) reports.push(event);
    for (const term of Object.keys(event.losses ?? {})) if (!drawers.has(term)) addTerm(term);
    redraw();
  }

  return { element, add };
}
