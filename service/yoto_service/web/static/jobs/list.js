// The newest jobs, kept up to date.

import { href } from "../lib/address.js";
import { list, route } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, moment } from "../lib/format.js";
import { oneAtATime, poll } from "../lib/pacing.js";
import { card, empty, gauge, heading, link, notice, table } from "../lib/widgets.js";
import { shareDone, statusBadge } from "./job.js";

const SHOWN = 100;

const COLUMNS = [
  { title: "Model", cell: (job) => link(href("jobs", job.id), job.model) },
  { title: "Status", cell: statusBadge },
  { title: "Progress", cell: (job) => job.steps && [gauge(shareDone(job)), count(job.step, "step")] },
  { title: "Task", cell: (job) => job.spec.task.kind },
  { title: "Submitted", cell: (job) => moment(job.created_at) },
  {
    title: "Result",
    cell: ({ model, version }) => version && link(href("models", model, { version }), `Version ${version}`),
  },
];

export async function jobsView({ query, signal }) {
  const most = Number(query.get("most")) || SHOWN;
  const listing = h("div");
  let shown;

  async function update() {
    const jobs = await list(route`jobs`, most);
    if (shown === JSON.stringify(jobs)) return;
    shown = JSON.stringify(jobs);
    const focused = listing.contains(document.activeElement) && document.activeElement.href;
    const older = jobs.length >= most && link(href("jobs", null, { most: most + SHOWN }), "Show older jobs");
    fill(
      listing,
      jobs.length
        ? card("Newest first", table("Jobs", COLUMNS, jobs), older)
        : empty("No jobs yet", "A job trains one model over a whole range of trade-offs."),
    );
    [...listing.querySelectorAll("a")].find((each) => each.href === focused)?.focus();
  }

  function failed(error) {
    shown = null;
    fill(listing, notice(error.message, "bad"));
  }

  await update();
  poll(
    signal,
    oneAtATime(() => update().catch(failed)),
  );
  return [
    heading(
      "Jobs",
      "Each finished job adds a version to its model.",
      link(href("train"), "Train a model", "button primary"),
    ),
    listing,
  ];
}
