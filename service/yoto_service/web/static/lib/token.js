// The token that the server may ask for. It is kept until the tab closes, and never goes into a URL.

import { showDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { field } from "./forms.js";

const KEY = "yoto-token";
const forget = document.querySelector("#forget-token");
let asking = null;

export function token() {
  return sessionStorage.getItem(KEY);
}

/** Calls that are refused together share one dialog. `refusal` says what was wrong with the last token. */
export function askForToken(refusal) {
  asking ??= ask(refusal).finally(() => (asking = null));
  return asking;
}

async function ask(refusal) {
  const input = h("input", { name: "token", type: "password", required: true, pattern: "[ -~]+" });
  const help = "One with the manage scope. It is kept until you close this tab.";
  const data = await showDialog(
    "This server needs a token",
    field("Token", input, { help, error: refusal }),
    "Continue",
  );
  if (!data) throw new Error("This server needs a token.");
  sessionStorage.setItem(KEY, data.get("token").trim());
  forget.hidden = false;
}

forget.hidden = !token();
forget.addEventListener("click", () => {
  sessionStorage.removeItem(KEY);
  location.reload();
});
