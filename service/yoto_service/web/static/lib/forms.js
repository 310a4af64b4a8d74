// Controls, and the showing of a refusal beside the one that it is about.

import { h, uniqueId } from "./dom.js";
import { hint, notice } from "./widgets.js";

export function field(label, control, help) {
  control.id ||= uniqueId();
  const note = help && Object.assign(hint(help), { id: uniqueId() });
  if (note) control.setAttribute("aria-describedby", note.id);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, note);
}

/** An option is its value, or `[value, label]`. */
export function select(attributes, options, chosen) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const items = pairs.map(([value, label]) => h("option", { value, selected: value === chosen }, label));
  return h("select", attributes, items);
}

/** A radio button or a checkbox inside its label. */
export function tick(attributes, ...label) {
  return h("label", { class: "tick" }, h("input", attributes), h("span", null, label));
}

export function nameInput(attributes) {
  const rule = { pattern: "[A-Za-z0-9][\\w.\\-]{0,63}", title: "Up to 64 letters, digits, _ . and -" };
  return h("input", { ...rule, autocomplete: "off", spellcheck: "false", ...attributes });
}

/** A form that runs `action(data)`, and shows what that throws. */
export function form(action, ...children) {
  const element = h("form", { class: "stack" }, children);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(element, () => action(new FormData(element)));
  });
  return element;
}

/** A button that runs `action`, and shows what that throws in its card or heading. */
export function actionButton(label, action, { confirm: question, ...attributes } = {}) {
  const button = h("button", { type: "button", ...attributes }, label);
  button.addEventListener("click", () => {
    if (!question || confirm(question)) attempt(button.closest(".card, .heading"), action);
  });
  return button;
}

/** An action that takes `force`. If the server refuses without it, the refusal offers a button that insists. */
export function forceable(label, action) {
  return () =>
    action(false).catch((error) => {
      if (error.status === 409 && /\bforce\b/.test(error.message)) {
        error.remedy = actionButton(label, () => action(true));
      }
      throw error;
    });
}

/** Run `action` unless `place` is busy with another, and show a failure there. */
export async function attempt(place, action) {
  if (place.ariaBusy === "true") return;
  clearFailure(place);
  place.ariaBusy = true;
  try {
    await action();
  } catch (error) {
    showFailure(place, error);
  } finally {
    place.ariaBusy = false;
  }
}

export function clearFailure(place) {
  for (const message of place.querySelectorAll(".failure")) message.remove();
  for (const control of place.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
}

/** An error may carry a `remedy`: a button that gets past it. */
function showFailure(place, error) {
  const message = notice([error.message, error.remedy], "bad");
  message.classList.add("failure");
  const control = culprit(place, error.message) ?? place.querySelector("[data-catch-all]");
  if (!control) return place.append(message);
  control.closest("details")?.setAttribute("open", "");
  control.closest(".field").append(message);
  control.ariaInvalid = true;
  control.focus();
}

/** A message starts with the path of the field that is wrong, or has the option that would help in backticks. */
function culprit(place, message) {
  const path = message.match(/^[\w.-]+(?=:| is )/)?.[0].split(".") ?? [];
  const options = Array.from(message.matchAll(/`(\w+)`/g), (match) => match[1]);
  const controls = [...place.querySelectorAll(".field [name]")];
  return [...path.reverse(), ...options]
    .map((name) => controls.find((each) => each.name === name))
    .find(Boolean);
}
