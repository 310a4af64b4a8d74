// The front as a chart, on any two axes, and as a table.

import { Chart, legend, polyline } from "../lib/chart.js";
import { h, svg } from "../lib/dom.js";
import { measured, number, weightsText } from "../lib/format.js";
import { button, field, select } from "../lib/forms.js";
import { badge, card, Disclosure, notice, table } from "../lib/widgets.js";
import { usualAxes } from "./quantities.js";

const STEPS = new Map([
  ["ArrowLeft", -1],
  ["ArrowDown", -1],
  ["ArrowRight", 1],
  ["ArrowUp", 1],
  ["Home", -Infinity],
  ["End", Infinity],
]);

/** The quantities across and up: those whose titles are in `shown.x` and `shown.y`, or else the usual ones. */
export function axesOf({ space }, { quantities, front }, shown) {
  const named = (title) => quantities.find((quantity) => quantity.title === title);
  const [x, y] = usualAxes(quantities, front, space);
  return { x: named(shown.x) ?? x, y: named(shown.y) ?? y };
}

/** The points that have a value on both axes, each as `{point, across, up}`. */
export function spotsOf(points, axes) {
  return points
    .map((point) => ({ point, across: axes.x.at(point), up: axes.y.at(point) }))
    .filter(({ across, up }) => across && up);
}

/** A chart's axes, wide enough for some spots and for the intervals of the `marked` ones. */
export function framing(axes, spots, marked) {
  const axis = ({ title, label }, key) => ({
    title,
    label,
    values: [
      ...spots.map((spot) => spot[key].value),
      ...marked.flatMap((spot) => [spot[key].low, spot[key].high]),
    ],
  });
  return { x: axis(axes.x, "across"), y: axis(axes.y, "up") };
}

/** A spot with its intervals. */
export function marker({ across, up }, x, y, kind) {
  const [cx, cy] = [x(across.value), y(up.value)];
  return [
    svg("path", {
      class: `interval ${kind}`,
      d: `M${x(across.low)},${cy}H${x(across.high)}M${cx},${y(up.low)}V${y(up.high)}`,
    }),
    svg("circle", { class: `marker ${kind}`, r: 7, cx, cy }),
  ];
}

export function frontCard(model, choice, shown) {
  const { space } = model;
  const [chart, allPoints] = [new Chart(), new Disclosure()];
  const choose = (point) => choice.useWeights(space.complete(point.weights));

  function plot(axes) {
    const { front, goal } = choice;
    const { weights } = choice.point;
    const spots = spotsOf(front.points, axes);
    const chosen = spotsOf([weights && space.pointAt(front, weights)].filter(Boolean), axes);
    const finest = space.ranges.toSorted((a, b) => b.measured.length - a.measured.length)[0];
    const line = finest && !space.takesTurns ? space.line(front, weights ?? space.middle, finest) : [];

    function marks(x, y) {
      const centre = ({ across, up }) => [x(across.value), y(up.value)];
      function onclick({ clientX, clientY, currentTarget }) {
        const { left, top } = currentTarget.ownerSVGElement.getBoundingClientRect();
        const distance = (spot) =>
          Math.hypot(centre(spot)[0] + left - clientX, centre(spot)[1] + top - clientY);
        const [closest] = spots.toSorted((a, b) => distance(a) - distance(b));
        if (closest) choose(closest.point);
      }
      const dot = (spot) => {
        const [cx, cy] = centre(spot);
        return svg("circle", {
          class: spot.point.dominated ? "dot dominated" : "dot",
          r: spots.length > 60 ? 2.2 : 3.2,
          cx,
          cy,
        });
      };
      return svg(
        "g",
        { class: "pickable", onclick },
        svg("rect", { width: "100%", height: "100%", fill: "transparent" }),
        allowedArea(goal, axes, x, y),
        polyline(spotsOf(line, axes).map(centre), "line"),
        spots.map(dot),
        chosen.map((spot) => marker(spot, x, y, "chosen")),
      );
    }

    const ordered = spots.toSorted((a, b) => a.across.value - b.across.value).map((spot) => spot.point);
    const position = Math.max(weights ? ordered.indexOf(space.nearest(front, weights)) : 0, 0);

    function onkeydown(event) {
      if (!STEPS.has(event.key) || !ordered.length) return;
      event.preventDefault();
      choose(ordered[Math.min(Math.max(position + STEPS.get(event.key), 0), ordered.length - 1)]);
    }

    return chart.view(
      "The front. The table below has the same points.",
      { ...framing(axes, spots, chosen), marks },
      {
        tabindex: 0,
        role: "slider",
        "aria-label": "Point of the front",
        "aria-valuemin": 0,
        "aria-valuemax": Math.max(ordered.length - 1, 0),
        "aria-valuenow": position,
        "aria-valuetext": weights ? weightsText(weights) : "none",
        onkeydown,
      },
    );
  }

  function pointsTable() {
    const { quantities, front } = choice;
    const column = ({ kind, name, title, at }) => ({
      title,
      class: "number",
      cell(point) {
        if (kind === "weight") return number(point.weights[name]);
        const [value, low, high] = at(point) ? measured(at(point)) : [];
        return value && [value, h("span", { class: "muted" }, ` (${low} to ${high})`)];
      },
    });
    const isWeight = (quantity) => quantity.kind === "weight";
    const columns = [
      { cell: (point) => button("Choose", () => choose(point), { class: "quiet" }) },
      ...quantities.filter(isWeight).map(column),
      ...[...new Set(Object.values(axesOf(model, choice, shown)))]
        .filter((each) => !isWeight(each))
        .map(column),
      { title: "Dominated", cell: (point) => point.dominated && badge("dominated") },
    ];
    return table("Front", columns, front.points);
  }

  return () => {
    const { front, quantities } = choice;
    const axes = axesOf(model, choice, shown);
    const titles = quantities.map(({ title }) => title);
    const axisField = (label, key) =>
      field(
        label,
        select(axes[key].title, titles, (title) => (shown[key] = title)),
      );
    return card(
      "Front",
      front.single_point &&
        space.ranges.length > 0 &&
        notice(
          "This front is practically one point: no loss or metric moves by more than its noise.",
          "warn",
        ),
      plot(axes),
      legend(
        ["chosen", "chosen, with 95% intervals"],
        ["dot", "measured"],
        front.points.some((point) => point.dominated) && ["dot dominated", "another is better in every loss"],
      ),
      h("div", { class: "fields" }, axisField("Up", "y"), axisField("Across", "x")),
      allPoints.view("All points", pointsTable),
    );
  };
}

/** The part of a chart that lies within a goal's limits. */
function allowedArea(goal, axes, x, y) {
  const limitOn = ({ kind, name }) => (kind !== "weight" && goal?.subject_to?.[name]) || {};
  const [across, up] = [limitOn(axes.x), limitOn(axes.y)];
  if (![across.min, across.max, up.min, up.max].some(Number.isFinite)) return null;
  const pixel = (scale, bound, otherwise) => scale(Number.isFinite(bound) ? bound : otherwise);
  const [left, right] = [pixel(x, across.min, -Infinity), pixel(x, across.max, Infinity)];
  const [bottom, top] = [pixel(y, up.min, -Infinity), pixel(y, up.max, Infinity)];
  return svg("path", { class: "allowed", d: `M${left},${top}H${right}V${bottom}H${left}Z` });
}
