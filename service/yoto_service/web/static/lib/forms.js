// Controls. Each shows a value of the state, and hands a new value to its `change`.

import { h, withAttributes } from "./dom.js";
import { failure } from "./failures.js";
import { hint, notice } from "./widgets.js";

const ids = new Map();

/** A control with its label, and with any `help` and `error` under it. */
export function field(label, control, { help, error } = {}) {
  const name = control.attributes.name ?? label;
  if (!ids.has(name)) ids.set(name, `field-${ids.size}`);
  const id = ids.get(name);
  return h(
    "div",
    { class: "field" },
    h("label", { for: id }, label),
    withAttributes(control, { id, "aria-describedby": `${id}-notes`, "aria-invalid": error ? true : null }),
    h("div", { id: `${id}-notes`, class: "stack tight" }, help && hint(help), failure(error)),
  );
}

export function textInput(value, change, attributes) {
  const oninput = (event) => change(event.target.value);
  return h("input", { value, oninput, autocomplete: "off", spellcheck: "false", ...attributes });
}

export function textArea(value, change, attributes) {
  return h("textarea", { value, oninput: (event) => change(event.target.value), ...attributes });
}

/**
 * A menu. An option is its value, or `[value, label]`. A value that is not among them is shown all the same.
 *
 * Browsers report a change at each arrow key, so `change` must not navigate or alter anything on the server.
 */
export function select(value, options, change, attributes) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  if (!pairs.some(([each]) => each === value)) pairs.push([value, value ?? ""]);
  return h(
    "select",
    {
      value: pairs.findIndex(([each]) => each === value),
      onchange: (event) => change(pairs[event.target.value][0]),
      ...attributes,
    },
    pairs.map(([, label], index) => h("option", { value: index }, label)),
  );
}

export function checkbox(checked, change, ...label) {
  return tick({ type: "checkbox", checked, onchange: (event) => change(event.target.checked) }, label);
}

/** Radio buttons for `options`, each `[value, label]`. `kind` is the class that lays them out. */
export function radios(name, kind, value, options, change) {
  return h(
    "div",
    { class: kind, role: "radiogroup", "aria-label": name },
    options.map(([each, label]) =>
      tick({ type: "radio", name, checked: each === value, onchange: () => change(each) }, label),
    ),
  );
}

function tick(attributes, label) {
  return h("label", { class: "tick" }, h("input", attributes), h("span", null, label));
}

export function button(label, onclick, attributes) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/** A button that runs `work` as an `Action`. */
export function actionButton(action, label, work, attributes) {
  return button(label, () => action.run(work), { key: label, "aria-disabled": action.isBusy, ...attributes });
}

/** A form that runs `work` as an `Action`. */
export function form(action, work, ...children) {
  function onsubmit(event) {
    event.preventDefault();
    action.run(work);
  }
  return h("form", { class: "stack", "aria-busy": action.isBusy, onsubmit }, children);
}

/** How an action ended. Give `error` if some errors are shown beside controls instead. */
export function outcome(action, error = action.error) {
  return [action.message && notice(action.message, "good"), failure(error)];
}
