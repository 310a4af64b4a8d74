// Choosing λ by what it should achieve.

import { fill, h } from "../lib/dom.js";
import { number, percent, weightsText } from "../lib/format.js";
import { clearFailure, form, select } from "../lib/forms.js";
import { card, notice } from "../lib/widgets.js";
import { extent, usualAxes } from "./quantities.js";

const HIGHER_IS_BETTER = /(^|\.)(accuracy|recall|precision|coverage|psnr)$/;
const SIDES = { max: "at most", min: "at least" };
const CONFIDENCES = [0.5, 0.8, 0.9, 0.95, 0.99];

export function goalText({ maximize, minimize, subject_to: limits = {} }) {
  const bounds = limitsOf(limits).map(({ name, side, value }) => `${name} ${SIDES[side]} ${value}`);
  return [maximize ? `highest ${maximize}` : `lowest ${minimize}`, ...bounds].join(", ");
}

export function goalCard(model, choice) {
  if (!model.space.ranges.length) return null;
  const quantities = model.quantities.filter(({ kind }) => kind !== "weight");
  const quantityChoice = (attributes, chosen) =>
    select(
      attributes,
      quantities.map(({ name, title }) => [name, title]),
      chosen,
    );
  const [limited, aim] = usualAxes(model).map(({ name }) => name);
  const usualLimit = { name: limited, side: HIGHER_IS_BETTER.test(limited) ? "min" : "max" };
  const fields = h("div", { class: "stack tight" });
  const outcome = h("div", { role: "status" });
  const element = form(
    (data) => choice.choose({ goal: read(data, model.evaluation) }),
    fields,
    h("button", null, "Find the point"),
    outcome,
  );

  function limitRow({ name, side, value }) {
    const quantity = quantityChoice({ name: "limited", "aria-label": "Limit on", onchange: suggest }, name);
    const bound = h("input", {
      name: "bound",
      type: "number",
      step: "any",
      required: true,
      value,
      "aria-label": "Limit",
    });
    const remove = h("button", { type: "button", class: "quiet", "aria-label": "Remove this limit" }, "×");
    const sides = select({ name: "side", "aria-label": "Side" }, Object.entries(SIDES), side);
    const row = h("div", { class: "limit" }, quantity, remove, sides, bound);
    remove.addEventListener("click", () => {
      row.remove();
      more.focus();
    });

    function suggest() {
      const known = quantities.find((each) => each.name === quantity.value);
      bound.placeholder = extent(known, model.front)
        .map((end) => number(end, 2))
        .join(" to ");
    }

    suggest();
    return row;
  }

  const more = h("button", { type: "button", class: "quiet" }, "Add a limit");
  more.addEventListener("click", () => {
    const row = limitRow(usualLimit);
    more.parentElement.before(row);
    row.firstChild.focus();
  });

  function show({ maximize, minimize, subject_to: limits, confidence = 0.9 }) {
    const directions = [
      ["maximize", "Highest"],
      ["minimize", "Lowest"],
    ];
    const confidences = [...new Set([...CONFIDENCES, confidence])].map((each) => [
      each,
      `${percent(each)} confidence`,
    ]);
    fill(
      fields,
      h(
        "div",
        { class: "aim" },
        select(
          { name: "direction", "aria-label": "Direction" },
          directions,
          maximize ? "maximize" : "minimize",
        ),
        quantityChoice({ name: "aim", "aria-label": "Aim" }, maximize ?? minimize),
      ),
      (limits ? limitsOf(limits) : [usualLimit]).map(limitRow),
      h(
        "div",
        { class: "spread" },
        more,
        select({ name: "confidence", "aria-label": "Confidence" }, confidences, confidence),
      ),
    );
  }

  show({ [HIGHER_IS_BETTER.test(aim) ? "maximize" : "minimize"]: aim });
  choice.watch(() => {
    clearFailure(element);
    if (choice.goal && !element.contains(document.activeElement)) show({ subject_to: {}, ...choice.goal });
    fill(outcome, choice.goal && notice(`Met at λ ${weightsText(choice.weights)}.`, "good"));
  });
  return card("Or state a goal", element);
}

function read(data, evaluation) {
  const [sides, bounds] = [data.getAll("side"), data.getAll("bound").map(Number)];
  const limits = new Map();
  for (const [index, name] of data.getAll("limited").entries()) {
    const { [sides[index]]: earlier = bounds[index], ...others } = limits.get(name) ?? {};
    const stricter = (sides[index] === "max" ? Math.min : Math.max)(earlier, bounds[index]);
    limits.set(name, { ...others, [sides[index]]: stricter });
  }
  return {
    [data.get("direction")]: data.get("aim"),
    subject_to: Object.fromEntries(limits),
    confidence: Number(data.get("confidence")),
    evaluation,
  };
}

function limitsOf(limits) {
  return Object.entries(limits).flatMap(([name, limit]) =>
    Object.keys(SIDES).flatMap((side) => (limit[side] == null ? [] : { name, side, value: limit[side] })),
  );
}
