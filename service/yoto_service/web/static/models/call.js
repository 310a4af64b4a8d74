// The call that gives what is on the screen, ready to copy.

import { route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { withoutUnset } from "../lib/format.js";
import { actionButton, tick } from "../lib/forms.js";
import { token } from "../lib/token.js";
import { card } from "../lib/widgets.js";
import { exampleOf, isPicture } from "./chains.js";
import { curl, PICTURE, python } from "./snippets.js";

const LANGUAGES = { curl, Python: python };

export function callCard({ name, ref: pinned, isLive, info }, choice) {
  const ref = isLive ? name : pinned;
  const code = h("pre", { class: "code", tabindex: 0 });
  const copy = actionButton("Copy", copyCode, { "aria-live": "polite" });
  let [write, operation, row] = [curl];

  function update() {
    if (!operation) return;
    const valueFor = (port) => (isPicture(port) ? PICTURE : row ? row.get(port.name) : exampleOf(port));
    const body = {
      inputs: Object.fromEntries(operation.inputs.map((port) => [port.name, [valueFor(port)]])),
      operation: operation.name === info.default_operation ? undefined : operation.name,
      ...withoutUnset(choice.request),
    };
    const server = new URL(".", location).href;
    const url = server + route`models/${ref}/predict`;
    code.textContent = write({ server: server.slice(0, -1), url, ref, body, needsToken: Boolean(token()) });
    copy.textContent = "Copy";
  }

  async function copyCode() {
    getSelection().selectAllChildren(code);
    if (!navigator.clipboard)
      throw new Error("Without HTTPS the page cannot copy. The text is selected for you.");
    await navigator.clipboard.writeText(code.textContent);
    copy.textContent = "Copied";
  }

  const tabs = Object.entries(LANGUAGES).map(([label, language]) => {
    function onchange() {
      write = language;
      update();
    }
    return tick({ type: "radio", name: "language", checked: language === write, onchange }, label);
  });
  choice.watch(update);
  return {
    element: card(
      ["Call it", h("div", { class: "tabs", role: "radiogroup", "aria-label": "Language" }, tabs), copy],
      code,
    ),
    show(shownOperation, shownRow) {
      [operation, row] = [shownOperation, shownRow];
      update();
    },
  };
}
