// Two versions on the same rows, each at the λ that it would serve for the chosen goal, preset or weights.

import { call, get, route } from "../lib/api.js";
import { Chart, legend } from "../lib/chart.js";
import { insisting } from "../lib/dialogs.js";
import { h, svg } from "../lib/dom.js";
import { locate, sentence, withoutPath } from "../lib/failures.js";
import { count, measured, weightsText } from "../lib/format.js";
import { field, form, outcome, select } from "../lib/forms.js";
import { card, hint, listing, notice, pending } from "../lib/widgets.js";
import { Action, Query } from "../lib/work.js";
import { datasetMenu } from "./assessment.js";
import { axesOf, framing, marker, spotsOf } from "./front.js";
import { goalText } from "./goals.js";
import { mainQuantities, NO_POINT } from "./metrics.js";
import { Space } from "./space.js";

const TITLE = "Compare versions";

export function comparisonCard(model, choice, shown) {
  const [action, datasets, resolution, chart] = [new Action(), new Query(), new Query(), new Chart()];
  const others = () =>
    model.versions.map(({ version }) => version).filter((version) => version !== model.version);
  const state = { other: others().includes(model.live) ? model.live : others().at(-1), dataset: null };
  /** The last comparison: what was asked, and `{version, front, space}` for this version and the other. */
  let compared = null;

  async function compare() {
    const { other, dataset } = state;
    const body = { other: `${model.name}@${other}`, dataset: dataset?.id };
    const path = route`models/${model.ref}/compare`;
    const { versions } = await insisting("Compare", (force) => call("POST", path, { ...body, force }));
    const infos = [model.info, await get(route`models/${body.other}`)];
    const sides = versions.map(({ version, front }, index) => ({
      version,
      front,
      space: new Space(infos[index], front),
    }));
    compared = { other, dataset, sides };
  }

  /** The other version's `{weights}` for what is chosen, or its `{problem}`. */
  function otherPoint({ version, space }, weights) {
    const { goal } = choice;
    const fits = space.ranges.length === model.space.ranges.length && !space.fault(weights);
    if (!goal) return fits ? { weights } : { problem: "It was not trained for these weights." };
    const resolve = () => call("POST", route`models/${model.name}@${version}/resolve`, { goal });
    const { value, error, pending: isPending } = resolution.get([version, goal], resolve);
    if (isPending) return { isPending };
    return error
      ? { problem: sentence(withoutPath(error.message)) }
      : { weights: space.complete(value.weights) };
  }

  function result({ sides: [ours, theirs] }) {
    const { weights } = choice.point;
    if (!weights) return notice(NO_POINT);
    const sides = [
      { ...ours, kind: "chosen", weights },
      { ...theirs, kind: "other", ...otherPoint(theirs, weights) },
    ].map((side) => ({ ...side, point: side.weights && side.space.pointAt(side.front, side.weights) }));
    const basis = choice.goal
      ? `Each is at its own λ for the goal: ${goalText(choice.goal)}.`
      : "Both are at the same weights.";
    return pending(
      choice.point.pending || sides[1].isPending,
      h("p", null, `Measured on the same ${count(ours.front.rows, "row")}, which trained neither. ${basis}`),
      sides[1].problem && notice(`Version ${theirs.version}: ${sides[1].problem}`, "warn"),
      figures(sides),
      plot(sides),
      legend(...sides.map(({ kind, version }) => [kind, `version ${version}`])),
    );
  }

  function figures(sides) {
    const weightsRow = { title: "λ", text: (side) => side.weights && weightsText(side.weights) };
    // Each version standardises its targets in its own way, so only metrics can be set side by side.
    const comparable = mainQuantities(model, choice).filter(
      ({ kind }) => kind === "metric" || model.info.task !== "supervised",
    );
    const rows = comparable.map(({ title, at }) => ({
      title,
      text({ point, weights }) {
        if (!point || !at(point)) return weights && "not measured";
        const [value, low, high] = measured(at(point));
        return [value, h("span", { class: "muted" }, ` (${low} to ${high})`)];
      },
    }));
    const columns = sides.map((side) => ({
      title: `Version ${side.version}`,
      cell: (each) => each.text(side) ?? "–",
    }));
    return listing(
      "Comparison",
      [{ title: "Figure", cell: (each) => each.title }, ...columns],
      [weightsRow, ...rows],
    );
  }

  function plot(sides) {
    const axes = axesOf(model, choice, shown);
    const finite = (spots) => spots.filter(({ across, up }) => Number.isFinite(across.value + up.value));
    const drawn = sides.map(({ kind, front, point }) => ({
      kind,
      spots: finite(spotsOf(front.points, axes)),
      marked: finite(spotsOf(point ? [point] : [], axes)),
    }));
    const marks = (x, y) => [
      drawn.map(({ kind, spots }) =>
        spots.map(({ across, up }) =>
          svg("circle", { class: `faint ${kind}`, r: 3, cx: x(across.value), cy: y(up.value) }),
        ),
      ),
      drawn.map(({ kind, marked }) => marked.map((spot) => marker(spot, x, y, kind))),
    ];
    const frame = framing(
      axes,
      drawn.flatMap(({ spots }) => spots),
      drawn.flatMap(({ marked }) => marked),
    );
    return chart.view("The fronts of both versions", { ...frame, marks });
  }

  return () => {
    if (!others().length)
      return card(TITLE, hint("Train again under the same name to have a version to compare with."));
    const errors = locate(action.error, { other: "Other version", dataset: "Rows to compare on" });
    const versions = others().map((version) => [
      version,
      `Version ${version}${version === model.live ? " (live)" : ""}`,
    ]);
    const rows = datasetMenu(
      datasets,
      state.dataset,
      (dataset) => (state.dataset = dataset),
      "Their test rows",
    );
    const isCurrent = compared && compared.other === state.other && compared.dataset === state.dataset;
    return card(
      TITLE,
      form(
        action,
        compare,
        h(
          "div",
          { class: "fields" },
          field(
            "Other version",
            select(state.other, versions, (other) => (state.other = other)),
            { error: errors.at("other") },
          ),
          field("Rows to compare on", rows, { error: errors.at("dataset") }),
        ),
        h("div", null, h("button", null, "Compare")),
        outcome(action, errors.elsewhere),
      ),
      isCurrent && result(compared),
    );
  };
}
