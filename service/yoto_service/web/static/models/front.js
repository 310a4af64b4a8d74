// The front as a chart, on any two axes, and as a table.

import { remember } from "../lib/address.js";
import { chart, legend, polyline } from "../lib/chart.js";
import { h, svg } from "../lib/dom.js";
import { measured, number, weightsText } from "../lib/format.js";
import { field, select } from "../lib/forms.js";
import { badge, card, disclosure, hint, notice, table } from "../lib/widgets.js";
import { usualAxes } from "./quantities.js";

export function frontCard(model, choice, query) {
  const { front, space, quantities } = model;
  const named = (title) => quantities.find((quantity) => quantity.title === title);
  const [usualX, usualY] = usualAxes(model);
  const axes = { x: named(query.get("x")) ?? usualX, y: named(query.get("y")) ?? usualY };
  const plot = chart("The front. The table below has the same points.", () => describe(model, choice, axes));
  choice.watch(plot.draw);

  function axisField(label, key) {
    function onchange({ target: { value } }) {
      axes[key] = named(value);
      remember({ [key]: value });
      plot.draw();
    }
    return field(
      label,
      select(
        { onchange },
        quantities.map(({ title }) => title),
        axes[key].title,
      ),
    );
  }

  const isFlat = front.single_point && space.ranges.length > 0;
  const element = card(
    ["Front", front.hypervolume != null && hint(`hypervolume ${number(front.hypervolume, 3)}`)],
    isFlat &&
      notice("This front is practically one point: no loss or metric moves by more than its noise.", "warn"),
    plot.element,
    legend(
      ["chosen", "chosen"],
      ["dot", "measured, with 95% intervals"],
      front.points.some((point) => point.dominated) && ["dot dominated", "dominated"],
    ),
    h("div", { class: "fields" }, axisField("Up", "y"), axisField("Across", "x")),
    disclosure("All points", table("Front", columnsOf(model), front.points)),
  );
  element.classList.add("front");
  return element;
}

function describe({ front, space }, choice, axes) {
  const spots = front.points
    .map((point) => ({ point, across: axes.x.at(point), up: axes.y.at(point) }))
    .filter(({ across, up }) => across && up);
  const axis = ({ title, label }, found) => ({
    title,
    label,
    values: found.flatMap(({ low, high }) => [low, high]),
  });
  const chosen = space.nearest(choice.weights);

  function marks(x, y) {
    const centre = ({ across, up }) => ({ cx: x(across.value), cy: y(up.value) });
    const cross = ({ across, up }, kind) =>
      svg("path", {
        class: kind,
        d: `M${x(across.low)},${y(up.value)}H${x(across.high)}M${x(across.value)},${y(up.low)}V${y(up.high)}`,
      });
    const dot = ({ point, ...spot }) =>
      svg(
        "circle",
        { class: point.dominated ? "dot dominated" : "dot", r: 3.5, ...centre(spot) },
        svg("title", null, weightsText(space.complete(point.weights))),
      );
    const limits = (quantity) =>
      (quantity.kind !== "weight" && choice.goal?.subject_to?.[quantity.name]) || {};
    const [across, up] = [limits(axes.x), limits(axes.y)];
    const [left, right] = [x(across.min ?? -Infinity), x(across.max ?? Infinity)];
    const [bottom, top] = [y(up.min ?? -Infinity), y(up.max ?? Infinity)];
    const isLimited = Object.keys({ ...across, ...up }).length > 0;

    function onclick({ offsetX, offsetY }) {
      const distance = (spot) => Math.hypot(centre(spot).cx - offsetX, centre(spot).cy - offsetY);
      const [closest] = spots.toSorted((a, b) => distance(a) - distance(b));
      if (closest) choice.choose({ weights: closest.point.weights });
    }

    return svg(
      "g",
      { class: "pickable", onclick },
      svg("rect", { width: "100%", height: "100%", fill: "transparent" }),
      isLimited && svg("path", { class: "allowed", d: `M${left},${top}H${right}V${bottom}H${left}Z` }),
      spots.map((spot) => cross(spot, "interval")),
      space.ranges.length === 1 &&
        polyline(
          spots.map((spot) => Object.values(centre(spot))),
          "line",
        ),
      spots.map(dot),
      spots
        .filter(({ point }) => point === chosen)
        .map((spot) => [
          cross(spot, "interval chosen"),
          svg("circle", { class: "chosen", r: 7, ...centre(spot) }),
        ]),
    );
  }

  return {
    x: axis(
      axes.x,
      spots.map(({ across }) => across),
    ),
    y: axis(
      axes.y,
      spots.map(({ up }) => up),
    ),
    marks,
  };
}

function columnsOf({ quantities }) {
  const column = ({ kind, name, title, at }) => ({
    title,
    class: "number",
    cell(point) {
      if (kind === "weight") return number(point.weights[name]);
      const [value, low, high] = at(point) ? measured(at(point)) : [];
      return value && [value, h("span", { class: "muted" }, ` (${low} to ${high})`)];
    },
  });
  const weightsFirst = quantities.toSorted((a, b) => (b.kind === "weight") - (a.kind === "weight"));
  return [
    ...weightsFirst.map(column),
    { title: "Dominated", cell: (point) => point.dominated && badge("dominated") },
  ];
}
