// Shows the view that the address names. A view is `async ({id, query, signal}) => nodes`, and its signal
// aborts when the user leaves it.

import { datasetView } from "./datasets/dataset.js";
import { datasetsView } from "./datasets/list.js";
import { jobView } from "./jobs/job.js";
import { jobsView } from "./jobs/list.js";
import { submitView } from "./jobs/submit.js";
import { current, reload } from "./lib/address.js";
import { fill, h } from "./lib/dom.js";
import { heading, notice } from "./lib/widgets.js";
import { modelsView } from "./models/list.js";
import { modelView } from "./models/model.js";

const VIEWS = new Map([
  ["datasets", [datasetsView, datasetView]],
  ["jobs", [jobsView, jobView]],
  ["train", [submitView]],
  ["models", [modelsView, modelView]],
]);

const main = document.querySelector("main");
let leaving;

async function show(event) {
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  main.ariaBusy = true;
  const nodes = await render(signal).catch((error) => [
    heading("This cannot be shown", null, h("button", { onclick: reload }, "Try again")),
    notice(error.message, "bad"),
  ]);
  if (signal.aborted) return;
  fill(main, nodes).ariaBusy = false;
  document.title = `${main.querySelector("h1").textContent} · yoto-serve`;
  if (event) main.focus({ preventScroll: true });
  if (event?.oldURL) scrollTo(0, 0);
}

async function render(signal) {
  const { section, id, query } = current();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${section === "train" ? "jobs" : section}` ? "page" : null;
  }
  const view = VIEWS.get(section)?.[id ? 1 : 0];
  if (!view) throw new Error("There is nothing at this address.");
  return view({ id, query, signal });
}

addEventListener("hashchange", show);
show();
