// A slider for each ranged term.

import { h } from "../lib/dom.js";
import { number, weightsText } from "../lib/format.js";
import { tick } from "../lib/forms.js";
import { card, hint } from "../lib/widgets.js";

export function slidersCard({ space }, choice) {
  const controls = space.ranges.map((range) => (space.takesTurns ? turn : slider)(range, choice));
  const fixed = weightsText(space.fixed);
  const element = card(
    "Trade-off",
    controls,
    !controls.length &&
      h("p", null, "This version was trained at one λ. Give a term a range to get a slider."),
    fixed && hint(`Fixed in training: ${fixed}`),
  );
  element.classList.add("sliders");
  return element;
}

function slider(range, choice) {
  const { name, low, high, scale, steps } = range;
  const set = (weight) => choice.choose({ weights: { ...choice.weights, [name]: weight } });
  const track = h("input", { type: "range", max: steps, "aria-label": name });
  const exact = h("input", {
    type: "number",
    min: low,
    max: high,
    step: "any",
    required: true,
    "aria-label": `Exact weight of ${name}`,
  });
  track.addEventListener("input", () => set(range.at(track.value / steps)));
  exact.addEventListener("change", () => exact.reportValidity() && set(exact.valueAsNumber));
  choice.watch(() => {
    const weight = choice.weights[name];
    track.value = Math.round(range.share(weight) * steps);
    track.ariaValueText = number(weight);
    track.style.setProperty("--share", track.value / steps);
    exact.value = weight;
  });
  const ends = [number(low), `${scale} scale`, number(high)].map((text) => h("span", null, text));
  return h(
    "div",
    { class: "slider" },
    h("div", { class: "spread" }, h("strong", null, `λ ${name}`), exact),
    track,
    h("div", { class: "spread hint" }, ends),
  );
}

function turn({ name }, choice) {
  const label = tick(
    { type: "radio", name: "turn", onchange: () => choice.choose({ weights: { [name]: 1 } }) },
    name,
  );
  choice.watch(() => (label.control.checked = choice.weights[name] === 1));
  return label;
}
