// The jobs, a page at a time, kept up to date.

import { href } from "../lib/address.js";
import { get, route } from "../lib/api.js";
import { failure } from "../lib/failures.js";
import { count, moment } from "../lib/format.js";
import { select } from "../lib/forms.js";
import { card, gauge, heading, hint, link, listing, row } from "../lib/widgets.js";
import { poll, Query } from "../lib/work.js";
import { shareDone, statusBadge } from "./job.js";

const PAGE = 50;
const STATUSES = [[null, "Any status"], "queued", "running", "succeeded", "failed", "cancelled"];

const COLUMNS = [
  {
    title: "Model",
    cell: (job) => link(href("jobs", job.id), job.audits ? `Audit of ${job.audits}` : job.model),
  },
  { title: "Status", class: "brief", cell: statusBadge },
  { title: "Progress", class: "brief", cell: progressCell },
  { title: "Task", class: "brief", cell: (job) => job.spec.task.kind },
  { title: "Submitted", class: "brief", cell: (job) => moment(job.created_at) },
  {
    title: "Result",
    class: "brief",
    cell: ({ model, version }) => version && link(href("models", model, { version }), `Version ${version}`),
  },
];

export async function jobsScreen({ query, signal }) {
  const state = { status: query.get("status"), cursor: query.get("cursor") };
  const latest = new Query();
  let polls = 0;

  function load() {
    const given = Object.entries(state).filter(([, value]) => value);
    return get(`${route`jobs`}?${new URLSearchParams([["limit", PAGE], ...given])}`);
  }

  let page = await load();

  function jobsCard() {
    const { status, cursor } = state;
    const filter = (chosen) => Object.assign(state, { status: chosen, cursor: null });
    return card(
      ["Newest first", select(status, STATUSES, filter, { "aria-label": "Status" })],
      page.items.length
        ? listing("Jobs", COLUMNS, page.items, (job) => job.id)
        : hint(status ? "No job has this status." : "There are no jobs yet."),
      row(
        cursor && link(href("jobs", null, { status }), "Newest jobs", "button"),
        page.next && link(href("jobs", null, { status, cursor: page.next }), "Older jobs", "button"),
      ),
    );
  }

  function view() {
    const { value, error } = latest.get([state, polls], load);
    page = value ?? page;
    return [
      heading(
        "Jobs",
        "Each finished job adds a version to its model.",
        link(href("train"), "Train a model", "button primary"),
      ),
      failure(error),
      jobsCard(),
    ];
  }

  poll(signal, () => polls++);
  return { title: "Jobs", view, query: () => state };
}

function progressCell(job) {
  const { position, spec, step, steps } = job;
  if (position)
    return `Place ${count(position)} in the queue${spec.priority ? `, priority ${spec.priority}` : ""}`;
  return steps && [gauge(shareDone(job)), count(step, "step")];
}
