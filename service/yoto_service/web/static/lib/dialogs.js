// Questions that must be answered before an action goes on.

import { h, render } from "./dom.js";
import { sentence, withoutPath } from "./failures.js";
import { Declined } from "./work.js";

/** The last clause of a refusal that `force` overrides, such as "; keep it, or delete it with force". */
const FORCE_CLAUSE = /[.;] [^.;]*\b(with|use|set) force\b[^;]*$/;

/** Show a form in a dialog. Gives its data if the button labelled `verb` is pressed, and otherwise null. */
export function showDialog(title, content, verb, kind = "primary") {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = title;
  const buttons = [
    h("button", { type: "button", onclick: () => dialog.close() }, "Go back"),
    h("button", { class: kind }, verb),
  ];
  let data = null;
  const onsubmit = (event) => (data = new FormData(event.target));
  render(dialog, [
    h(
      "form",
      { method: "dialog", class: "stack", onsubmit },
      h("h2", null, title),
      content,
      h("div", { class: "row end" }, buttons),
    ),
  ]);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(data);
    });
  });
}

/** Say what an action will do, in one or more sentences, and end the action unless the user agrees. */
export async function confirm(question, effects, verb, kind) {
  const lines = [effects].flat().map((effect) => effect && h("p", null, effect));
  if (!(await showDialog(question, lines, verb, kind))) throw new Declined();
}

/** Run `change(force)` without force. If the server refuses that, give its reason and offer to insist. */
export async function insisting(verb, change) {
  try {
    return await change(false);
  } catch (error) {
    if (error.status !== 409 || !FORCE_CLAUSE.test(error.message)) throw error;
    const reason = sentence(withoutPath(error.message).replace(FORCE_CLAUSE, ""));
    await confirm(`${verb} anyway?`, reason, `${verb} anyway`, "danger");
    return change(true);
  }
}
