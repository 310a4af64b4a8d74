// Naming the chosen point, and going back to a named one.

import { call, list, route } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { weightsText } from "../lib/format.js";
import { actionButton, form, nameInput } from "../lib/forms.js";
import { card, hint } from "../lib/widgets.js";
import { goalText } from "./goal.js";

export function presetsCard(model, choice) {
  const path = (name) => route`models/${model.name}/presets/${name}?expect=${revisionOf(name)}`;
  const revisionOf = (name) => model.presets.find((preset) => preset.name === name)?.revision ?? 0;
  const items = h("ul", { class: "presets" });
  const input = nameInput({
    name: "preset",
    required: true,
    placeholder: "Name this point",
    "aria-label": "Preset name",
  });
  const help = hint();

  async function save(data) {
    const name = data.get("preset");
    const isTaken = model.presets.some((preset) => preset.name === name);
    if (isTaken && !confirm(`Replace the preset ${name}? Its callers get the new point at once.`)) return;
    const { goal, weights } = choice;
    const preset = await call("PUT", path(name), goal ? { goal } : { weights });
    input.value = "";
    await refresh();
    if (choice.weights === weights) await choice.choose(preset);
  }

  async function remove(name) {
    await call("DELETE", path(name));
    await refresh();
    if (choice.preset === name) await choice.choose({ goal: choice.goal, weights: choice.weights });
    input.focus();
  }

  async function refresh() {
    model.presets = await list(route`models/${model.name}/presets`);
    show();
  }

  function item(preset) {
    const { name, goal, weights } = preset;
    const label = [
      h("strong", null, name),
      h("span", { class: "hint" }, goal ? goalText(goal) : weightsText(weights)),
    ];
    const others = name === "default" ? " Those that choose no weights will get the middle of each range." : "";
    const warning = `Delete the preset ${name}? Requests that name it will fail.${others}`;
    return h(
      "li",
      null,
      actionButton(label, () => choice.choose(preset), { value: name }),
      actionButton("×", () => remove(name), {
        class: "quiet",
        "aria-label": `Delete the preset ${name}`,
        confirm: warning,
      }),
    );
  }

  function show() {
    fill(items, model.presets.map(item));
    mark();
  }

  function mark() {
    for (const button of items.querySelectorAll("[value]"))
      button.ariaPressed = button.value === choice.preset;
    fill(
      help,
      choice.goal
        ? "Saves the goal, which each version meets in its own way."
        : "Saves these weights under a name that callers can use.",
    );
  }

  show();
  choice.watch(mark);
  return card(
    "Presets",
    items,
    form(save, h("div", { class: "spread" }, input, h("button", { class: "primary" }, "Save")), help),
  );
}
