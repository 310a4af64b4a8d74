// The token that the server may ask for. It is kept until the tab closes, and never goes into a URL.

import { h } from "./dom.js";
import { field } from "./forms.js";
import { notice } from "./widgets.js";

const KEY = "yoto-token";
const forget = document.querySelector("#forget-token");
let asking;

export function token() {
  return sessionStorage.getItem(KEY);
}

/** Calls that are refused together share one dialog. `refusal` says what was wrong with the last token. */
export function askForToken(refusal) {
  return (asking ??= new Promise((resolve, reject) => {
    const input = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
    const form = h(
      "form",
      { method: "dialog", class: "stack" },
      h("h2", null, "This server needs a token"),
      field("Token", input, "One with the manage scope. It is kept until you close this tab."),
      refusal && notice(refusal, "bad"),
      h("button", { class: "primary", value: "given" }, "Continue"),
    );
    const dialog = h("dialog", { "aria-label": "Token", onclose }, form);
    document.body.append(dialog);
    dialog.showModal();

    function onclose() {
      dialog.remove();
      asking = null;
      if (!dialog.returnValue) return reject(new Error("This server needs a token."));
      sessionStorage.setItem(KEY, input.value.trim());
      forget.hidden = false;
      resolve();
    }
  }));
}

forget.hidden = !token();
forget.addEventListener("click", () => {
  sessionStorage.removeItem(KEY);
  location.reload();
});
