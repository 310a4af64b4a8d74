// What can be read off a point of the front: its metrics, its losses and its weights.
//
// A quantity is `{kind, name, title, meaning, term, at}`. `at(point)` gives `{value, low, high}`, or nothing where
// it is undefined. `term` is the job's term that it measures. A weight's value is its share of the range, and
// its `label` turns that back into a weight.

import { number } from "../lib/format.js";
import { aboutMetric, aboutTerm } from "./words.js";

/** Standard errors in half of a 95% interval, which is what the metrics come with. */
const Z = 1.96;

const USUAL_AXES = [
  ["parity_gap", "accuracy"],
  ["opportunity_gap", "accuracy"],
  ["odds_gap", "accuracy"],
  ["parameters", "accuracy"],
  ["bpp", "psnr"],
  ["shortfall", "excess"],
  ["recall", "precision"],
];

export function quantitiesOf({ info, space }, { points }) {
  const names = new Set(points.flatMap((point) => Object.keys(point.metrics)));
  // With one target, `<column>.recall` repeats `recall`.
  const isRepeat = (name) =>
    Array.from(name.matchAll(/\./g)).some(({ index }) => names.has(name.slice(index + 1)));
  const distinct = [...names].filter((name) => !isRepeat(name));
  const terms = Object.keys(points[0].losses);
  const metricOf = (term) => {
    const { metric, column } = aboutTerm(info, term);
    return [`${column}.${metric}`, metric].find((name) => distinct.includes(name));
  };
  const metrics = distinct.map((name) => ({
    kind: "metric",
    name,
    title: name,
    ...aboutMetric(name),
    term: terms.find((term) => metricOf(term) === name),
    at: ({ metrics: { [name]: found } }) =>
      found && { value: found.value, low: found.interval[0], high: found.interval[1] },
  }));
  const losses = terms.map((name) => ({
    kind: "loss",
    name,
    title: `${name} loss`,
    meaning: "before weighting; lower is better",
    term: metrics.some(({ term }) => term === name) ? undefined : name,
    at: (point) => around(point.losses[name], Z * point.loss_errors[name]),
  }));
  const weights = space.ranges.map((range) => ({
    kind: "weight",
    name: range.name,
    title: `λ ${range.name}`,
    at: (point) => around(range.share(point.weights[range.name]), 0),
    label: (share) => number(range.at(share), 2),
  }));
  return [...metrics, ...losses, ...weights];
}

/** The two quantities that best show the trade-off: a usual pair of metrics that moves, or else two losses. */
export function usualAxes(quantities, front, space) {
  const find = (kind, name) => quantities.find((each) => each.kind === kind && each.name === name);
  const pairs = USUAL_AXES.map((pair) => pair.map((name) => find("metric", name)));
  const usual = pairs.find(([x, y]) => x && y && moves(x, front));
  if (usual) return usual;
  const losses = quantities.filter((each) => each.kind === "loss");
  const x = find("loss", space.ranges[0]?.name) ?? losses[0];
  return [x, [...losses, ...quantities].find((each) => each !== x) ?? x];
}

/** The least and the greatest value on a front. */
export function extent(quantity, front) {
  const values = front.points.flatMap((point) => quantity.at(point)?.value ?? []);
  return [Math.min(...values), Math.max(...values)];
}

function moves(quantity, front) {
  const found = front.points.flatMap((point) => quantity.at(point) ?? []);
  return Math.max(...found.map(({ low }) => low)) > Math.min(...found.map(({ high }) => high));
}

function around(value, margin) {
  return { value, low: value - margin, high: value + margin };
}
