// One job as it runs: progress, loss terms and notes.

import { go, href, reload } from "../lib/address.js";
import { call, get, route } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, duration, moment, number } from "../lib/format.js";
import { actionButton } from "../lib/forms.js";
import { oneAtATime, poll } from "../lib/pacing.js";
import { badge, card, disclosure, heading, link, notice } from "../lib/widgets.js";
import { curvesCard } from "./curves.js";
import { events } from "./events.js";
import { specText } from "./submit.js";

const TONES = { running: "accent", succeeded: "good", failed: "bad" };

export function statusBadge({ status }) {
  return badge(status, TONES[status]);
}

/** A run that stopped early is done all the same. */
export function shareDone({ status, step, steps }) {
  return status === "succeeded" ? 1 : step / (steps ?? 1);
}

export async function jobView({ id, signal }) {
  let job = await get(route`jobs/${id}`);
  let shownStatus;
  const actions = h("div", { class: "row" });
  const status = h("span", { role: "status" });
  const bar = h("progress", { "aria-label": "Steps done" });
  const facts = h("dl", { class: "facts" });
  const notes = h("div", { class: "stack" });
  const curves = curvesCard();

  function show(trouble) {
    if (job.status !== shownStatus) {
      fill(status, statusBadge(job));
      fill(actions, actionsFor(job, refresh));
      shownStatus = job.status;
    }
    bar.value = shareDone(job);
    fill(
      facts,
      factsOf(job).map(([name, value]) => value && h("div", null, h("dt", null, name), h("dd", null, value))),
    );
    const messages = [
      notice(trouble, "bad"),
      notice(job.error, "bad"),
      notice(job.waiting, "warn"),
      ...job.notes.map((note) => notice(note)),
    ];
    const said = messages.filter((message) => message.textContent);
    if (notes.textContent !== said.map((message) => message.textContent).join("")) fill(notes, said);
  }

  const refresh = oneAtATime(async () => {
    try {
      job = await get(route`jobs/${id}`);
      show();
    } catch (error) {
      show(error.message);
    }
  });

  async function follow() {
    for await (const event of events(id, signal)) {
      curves.add(event);
      refresh();
    }
  }

  show();
  follow();
  poll(signal, () => isActive(job) && refresh());
  return [
    heading(
      `Training ${job.model}`,
      `${job.spec.task.kind} · submitted ${moment(job.created_at)} · ${job.id}`,
      actions,
    ),
    card(
      ["Progress", status],
      bar,
      facts,
      notes,
      disclosure("The job as submitted", h("pre", { class: "code", tabindex: 0 }, specText(job))),
    ),
    curves.element,
  ];
}

function isActive({ status }) {
  return status === "queued" || status === "running";
}

function factsOf({ spec, position, status, step, steps, progress, device, resumed_from, started_at, finished_at }) {
  const running = status === "running" && progress;
  return [
    ["Step", steps ? `${count(step)} of ${count(steps)}` : "not started"],
    ["Place in the queue", position && count(position)],
    ["Priority", spec.priority ? String(spec.priority) : null],
    ["Time left", running && (step < steps ? duration(progress.eta_seconds) : "measuring the front")],
    ["Steps a second", running && number(progress.steps_per_second, 3)],
    ["Took", started_at && finished_at && duration((new Date(finished_at) - new Date(started_at)) / 1000)],
    ["Device", device],
    ["Resumed from step", resumed_from != null && count(resumed_from)],
  ];
}

function actionsFor(job, refresh) {
  const { id, model, version } = job;
  if (isActive(job))
    return actionButton("Cancel", () => call("POST", route`jobs/${id}/cancel`).then(refresh));
  const remove = () => call("DELETE", route`jobs/${id}`).then(() => go("jobs"));
  return [
    actionButton("Delete", remove, { confirm: "Delete this job? A version that it made stays." }),
    link(href("train", null, { from: id }), "Edit as a new job", "button"),
    version
      ? link(href("models", model, { version }), `Explore version ${version}`, "button primary")
      : actionButton("Resume", () => call("POST", route`jobs/${id}/resume`).then(reload), {
          class: "primary",
        }),
  ];
}
