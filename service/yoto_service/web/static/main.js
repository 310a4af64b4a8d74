// Shows the screen that the address names.
//
// A screen is `async ({id, query, signal}) => ({title, view, query})`. It holds one state, from which `view()`
// describes the elements and `query()` gives the address. Its signal aborts when the user leaves it.

import { datasetScreen } from "./datasets/dataset.js";
import { datasetsScreen } from "./datasets/list.js";
import { jobScreen } from "./jobs/job.js";
import { jobsScreen } from "./jobs/list.js";
import { trainScreen } from "./jobs/train.js";
import { arrive, href, reload } from "./lib/address.js";
import { drawWith, h, render } from "./lib/dom.js";
import { failure } from "./lib/failures.js";
import { heading, notice } from "./lib/widgets.js";
import { modelsScreen } from "./models/list.js";
import { modelScreen } from "./models/screen.js";

const SCREENS = new Map([
  ["datasets", [datasetsScreen, datasetScreen]],
  ["jobs", [jobsScreen, jobScreen]],
  ["train", [trainScreen]],
  ["models", [modelsScreen, modelScreen]],
]);
/** Browsers limit how often the address may change. */
const ADDRESS_MILLISECONDS = 300;

const main = document.querySelector("main");
let leaving;
let shown = null;
let visits = 0;
let addressTimer = null;

async function show(event) {
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  shown = null;
  main.inert = main.ariaBusy = true;
  const screen = await open(signal).catch(brokenScreen);
  if (signal.aborted) return;
  shown = { ...screen, key: ++visits, hash: location.hash };
  main.inert = main.ariaBusy = false;
  document.title = `${screen.title} · yoto-serve`;
  if (event?.oldURL) scrollTo(0, 0);
  draw();
  if (event) main.focus({ preventScroll: true });
}

async function open(signal) {
  const { section, id, query, message } = arrive();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === href(section === "train" ? "jobs" : section) ? "page" : null;
  }
  const screen = SCREENS.get(section)?.[id ? 1 : 0];
  if (!screen) throw new Error("There is nothing at this address.");
  return { ...(await screen({ id, query, signal })), section, id, message };
}

function brokenScreen(error) {
  const title = "This cannot be shown";
  return {
    title,
    view: () => [heading(title, null, h("button", { onclick: reload }, "Try again")), failure(error)],
  };
}

function draw() {
  if (!shown) return;
  const { key, message, view } = shown;
  render(main, [h("div", { key, class: "stack" }, message && notice(message, "good"), view())]);
  writeAddress();
}

function writeAddress() {
  // A hash that differs from the screen's is a navigation whose event has not arrived yet.
  if (addressTimer || !shown?.query || location.hash !== shown.hash) return;
  const address = href(shown.section, shown.id, shown.query());
  if (address === location.hash) return;
  history.replaceState(null, "", address);
  shown.hash = location.hash;
  addressTimer = setTimeout(() => {
    addressTimer = null;
    writeAddress();
  }, ADDRESS_MILLISECONDS);
}

/** The second click of a double click could repeat an action, or hit the button that has taken its place. */
function ignoreRepeatedClick(event) {
  if (event.detail < 2 || !event.target.closest("button:not([data-repeats])")) return;
  event.preventDefault();
  event.stopPropagation();
}

main.replaceChildren();
drawWith(draw);
addEventListener("click", ignoreRepeatedClick, { capture: true });
addEventListener("hashchange", show);
show();
