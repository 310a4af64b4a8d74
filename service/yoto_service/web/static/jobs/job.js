// One job as it runs: its place in the queue, its progress, its loss terms and its notes.

import { go, href, reload } from "../lib/address.js";
import { call, get, route } from "../lib/api.js";
import { confirm } from "../lib/dialogs.js";
import { h, redraw } from "../lib/dom.js";
import { failure, sentence } from "../lib/failures.js";
import { count, duration, moment, number } from "../lib/format.js";
import { actionButton, outcome } from "../lib/forms.js";
import { badge, card, code, Disclosure, heading, link, notice } from "../lib/widgets.js";
import { Action, poll, Query } from "../lib/work.js";
import { Curves } from "./curves.js";
import { jobText } from "./draft.js";
import { events } from "./events.js";

const TONES = { running: "accent", succeeded: "good", failed: "bad" };

export function statusBadge({ status }) {
  return badge(status, TONES[status]);
}

/** A run that stopped early is done all the same. */
export function shareDone({ status, step, steps }) {
  return status === "succeeded" ? 1 : step / (steps ?? 1);
}

export function isActive({ status }) {
  return status === "queued" || status === "running";
}

export async function jobScreen({ id, signal }) {
  const path = route`jobs/${id}`;
  let job = await get(path);
  const [latest, action, curves, submitted] = [new Query(), new Action(), new Curves(), new Disclosure()];
  /** How often there has been reason to read the job again. */
  let news = 0;

  async function follow() {
    let frame;
    for await (const event of events(id, signal)) {
      curves.add(event);
      news++;
      // A long job's events arrive in their thousands, and one drawing is enough for all that came together.
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(redraw);
    }
  }

  async function cancel() {
    await call("POST", `${path}/cancel`);
    news++;
  }

  async function resume() {
    await call("POST", `${path}/resume`);
    if (!signal.aborted) reload();
  }

  async function remove() {
    const effect = job.version ? "The version that it made stays." : "It can then no longer be resumed.";
    await confirm("Delete this job?", effect, "Delete", "danger");
    await call("DELETE", path);
    if (!signal.aborted) go(href("jobs"), "The job has been deleted.");
  }

  function actions() {
    if (isActive(job)) return actionButton(action, "Cancel", cancel);
    const { model, version, status } = job;
    return [
      actionButton(action, "Delete", remove),
      link(href("train", null, { from: id }), "Edit as a new job", "button"),
      version && link(href("models", model, { version }), `Explore version ${version}`, "button primary"),
      status !== "succeeded" && actionButton(action, "Resume", resume, { class: "primary" }),
    ];
  }

  const title = job.audits ? `Auditing ${job.audits}` : `Training ${job.model}`;

  function view() {
    const { value, error } = latest.get(news, () => get(path));
    job = value ?? job;
    const facts = factsOf(job).filter(([, text]) => text);
    return [
      heading(title, `${job.spec.task.kind} · submitted ${moment(job.created_at)} · ${job.id}`, actions()),
      outcome(action),
      card(
        ["Progress", h("span", { role: "status" }, statusBadge(job))],
        h("progress", { "aria-label": "Steps done", value: shareDone(job) }),
        h(
          "dl",
          { class: "facts" },
          facts.map(([name, text]) => h("div", null, h("dt", null, name), h("dd", null, text))),
        ),
        failure(error),
        job.error && notice(job.error, "bad"),
        job.waiting && notice(sentence(job.waiting), "warn"),
        job.notes.map((note) => notice(note)),
        submitted.view("The job as submitted", () => code(jobText(job.spec))),
      ),
      curves.view(),
    ];
  }

  follow();
  poll(signal, () => isActive(job) && news++);
  return { title, view };
}

function factsOf({
  spec,
  status,
  position,
  step,
  steps,
  progress,
  device,
  resumed_from,
  started_at,
  finished_at,
}) {
  const running = status === "running" && progress;
  return [
    ["Place in the queue", position && count(position)],
    ["Priority", spec.priority && String(spec.priority)],
    ["Step", steps ? `${count(step)} of ${count(steps)}` : "not started"],
    ["Time left", running && (step < steps ? duration(progress.eta_seconds) : "measuring the front")],
    ["Steps a second", running && number(progress.steps_per_second, 3)],
    ["Took", started_at && finished_at && duration((new Date(finished_at) - new Date(started_at)) / 1000)],
    ["Device", device],
    ["Resumed from step", resumed_from != null && count(resumed_from)],
  ];
}
