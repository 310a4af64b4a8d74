// A chart for each loss term, drawn from a job's events.

import { Chart, legend, polyline } from "../lib/chart.js";
import { h, svg } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { card, hint } from "../lib/widgets.js";

export class Curves {
  #charts = new Map();
  #reports = [];
  #steps = 1;

  add(event) {
    this.#steps = event.steps ?? this.#steps;
    // A run that goes on from a checkpoint does the steps after it again.
    if (event.type === "started") {
      this.#reports = this.#reports.filter((each) => each.step <= (event.resumed_from ?? 0));
    }
    if (event.losses) this.#reports.push(event);
    for (const term of Object.keys(event.losses ?? {})) {
      if (!this.#charts.has(term)) this.#charts.set(term, new Chart());
    }
  }

  view() {
    if (!this.#charts.size) return null;
    return card(
      ["Loss terms", legend(["line", "training"], ["held", "validation"])],
      h(
        "div",
        { class: "multiples" },
        Array.from(this.#charts, ([term, chart]) => this.#figure(term, chart)),
      ),
      hint("Each term before weighting, averaged over the range of λ, by step."),
    );
  }

  #figure(term, chart) {
    const series = (type) =>
      this.#reports
        .filter((each) => each.type === type && Number.isFinite(each.losses[term]))
        .map((each) => [each.step, each.losses[term]]);
    const [training, validation] = ["progress", "validation"].map(series);
    const latest = training.length > 0 && h("span", { class: "muted" }, number(training.at(-1)[1]));
    const plot = chart.view(`The loss ${term} by step`, {
      x: { values: [0, this.#steps], label: (step) => count(step) },
      y: { values: [...training, ...validation].map(([, loss]) => loss) },
      marks(x, y) {
        const pixels = (points) => points.map(([step, loss]) => [x(step), y(loss)]);
        return [
          polyline(pixels(training), "line"),
          polyline(pixels(validation), "held"),
          pixels(validation).map(([cx, cy]) => svg("circle", { class: "held", cx, cy, r: 2.5 })),
        ];
      },
    });
    return h("figure", null, h("figcaption", null, h("strong", null, term), latest), plot);
  }
}
