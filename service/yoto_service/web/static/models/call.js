// The call that gives what is on the screen, ready to copy.

import { route } from "../lib/api.js";
import { withoutUnset } from "../lib/format.js";
import { actionButton, outcome, radios } from "../lib/forms.js";
import { token } from "../lib/token.js";
import { card, code, notice } from "../lib/widgets.js";
import { Action } from "../lib/work.js";
import { isPicture } from "./chains.js";
import { NO_POINT } from "./metrics.js";
import { curl, PICTURE, python } from "./snippets.js";

const LANGUAGES = [
  [curl, "curl"],
  [python, "Python"],
];

/** Its view takes the operation, and a map from each input to its value. */
export function callCard(model, choice) {
  const action = new Action();
  let write = curl;
  let copied = null;

  function snippet(operation, row) {
    const ref = model.isLive ? model.name : model.ref;
    const valueFor = (port) => (isPicture(port) ? PICTURE : row.get(port.name));
    const body = {
      inputs: Object.fromEntries(operation.inputs.map((port) => [port.name, [valueFor(port)]])),
      operation: operation.name === model.info.default_operation ? undefined : operation.name,
      ...withoutUnset(choice.request),
    };
    const server = new URL(".", location).href;
    const url = server + route`models/${ref}/predict`;
    return write({ server: server.slice(0, -1), url, ref, body, needsToken: Boolean(token()) });
  }

  async function copy(text) {
    choice.require();
    if (!navigator.clipboard) throw new Error("Without HTTPS the page cannot copy. Select the text instead.");
    await navigator.clipboard.writeText(text);
    copied = text;
  }

  return (operation, row) => {
    const text = choice.point.weights && snippet(operation, row);
    return card(
      [
        "Call it",
        radios("Language", "tabs", write, LANGUAGES, (language) => (write = language)),
        text && actionButton(action, text === copied ? "Copied" : "Copy", () => copy(text), { key: "copy" }),
      ],
      outcome(action),
      text ? code(text) : notice(NO_POINT),
    );
  };
}
