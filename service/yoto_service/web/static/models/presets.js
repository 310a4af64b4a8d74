// Naming the chosen point, going back to a named one, and whether each still holds.

import { call, get, route } from "../lib/api.js";
import { confirm } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { failure, locate, sentence } from "../lib/failures.js";
import { count, moment, weightsText } from "../lib/format.js";
import { actionButton, button, form, outcome, textInput } from "../lib/forms.js";
import { badge, card, hint, notice, row } from "../lib/widgets.js";
import { Action, Query } from "../lib/work.js";
import { goalText } from "./goals.js";

/** What the newest outcomes say about a preset. */
const STATUSES = {
  holds: ["holds", "good"],
  unclear: ["may not hold", "warn"],
  fails: ["no longer holds", "bad"],
  unreachable: ["can no longer be met", "bad"],
  unknown: ["not checked", ""],
};

export function presetText({ goal, weights }) {
  return goal ? goalText(goal) : weightsText(weights);
}

export function presetsCard(model, choice) {
  const [action, checks] = [new Action(), new Query()];
  let typedName = "";
  const entries = () => JSON.stringify(choice.request);
  /** What was entered when the last action ended. Its outcome goes when another point is chosen. */
  let endedAt = null;
  const noted = (work) => () => work().finally(() => (endedAt = entries()));

  /** Change a preset, if it is still the one on screen. */
  function change(method, name, suffix = "", body = undefined) {
    const expected = model.preset(name)?.revision ?? 0;
    const path = route`models/${model.name}/presets/${name}` + `${suffix}?expect=${expected}`;
    return model.change(() => call(method, path, body));
  }

  async function save() {
    const name = typedName.trim();
    const weights = choice.require();
    const { goal } = choice;
    const earlier = model.preset(name);
    const follow = Boolean(earlier?.follow && goal && Object.keys(goal.subject_to).length);
    const value = goal ? { goal, ...(follow && { follow }) } : { weights };
    const entered = entries();
    const effects = [
      earlier && `Its callers now get ${presetText(earlier)}. They will get ${presetText(value)} at once.`,
      earlier?.follow && !follow && "It will no longer follow outcomes.",
      name === "default" && "Every request that chooses no point uses the preset default.",
      !model.isLive &&
        model.live &&
        `Presets belong to the whole model: the live version ${model.live} will answer with it too.`,
    ];
    if (effects.some(Boolean)) {
      await confirm(
        `${earlier ? "Replace" : "Save"} the preset ${name}?`,
        effects,
        earlier ? "Replace" : "Save it",
      );
    }
    await change("PUT", name, "", value);
    typedName = "";
    if (entries() === entered) choice.usePreset(name);
    return `The preset ${name} has been saved.`;
  }

  async function remove(name) {
    const others = name === "default" && "Requests that choose no point will get the middle of each range.";
    await confirm(
      `Delete the preset ${name}?`,
      ["Requests that name it will fail.", others],
      "Delete",
      "danger",
    );
    if (choice.preset?.name === name) choice.detach();
    await change("DELETE", name);
    return `The preset ${name} has been deleted.`;
  }

  async function rollBack(name) {
    await confirm(
      `Undo the last change to ${name}?`,
      "Its callers will get its earlier value at once.",
      "Undo",
    );
    return `The preset ${name} is now ${presetText(await change("POST", name, "/rollback"))}.`;
  }

  function item(preset, status) {
    const { name } = preset;
    const isChosen = choice.preset === preset;
    const label = [
      h("strong", null, name),
      status && [" ", badge(status.text, status.tone)],
      h("span", { class: "hint" }, presetText(preset)),
    ];
    return h(
      "li",
      { key: name },
      button(label, () => choice.usePreset(name), { class: "preset", "aria-pressed": isChosen }),
      isChosen && status?.note && notice(status.note, status.tone === "good" ? "" : status.tone),
      isChosen &&
        row(
          actionButton(
            action,
            "Undo last change",
            noted(() => rollBack(name)),
            { class: "quiet" },
          ),
          actionButton(
            action,
            "Delete preset",
            noted(() => remove(name)),
            { class: "quiet" },
          ),
        ),
    );
  }

  return () => {
    if (entries() !== endedAt) action.clear();
    const statuses = checks.get(model.revision, () => checkPresets(model)).value ?? new Map();
    const errors = locate(action.error, { preset: "The name" });
    const input = textInput(typedName, (text) => (typedName = text), {
      required: true,
      pattern: "\\s*[A-Za-z0-9][\\w.\\-]{0,63}\\s*",
      title: "Up to 64 letters, digits, _ . and -",
      placeholder: "Name this point",
      "aria-label": "Preset name",
    });
    return card(
      "Presets",
      h(
        "ul",
        { class: "presets" },
        model.presets.map((preset) => item(preset, statuses.get(preset.name))),
      ),
      choice.by === "preset" && !choice.goal && failure(choice.point.problem),
      form(
        action,
        noted(save),
        h("div", { class: "spread" }, input, h("button", { class: "primary" }, "Save")),
        outcome(action, errors.at("preset") ?? errors.elsewhere),
        hint(
          choice.goal
            ? "Saves the goal, which each version meets in its own way."
            : "Saves these weights under a name that callers can use.",
        ),
      ),
    );
  };
}

/** `{text, tone, note}` for each goal preset that this version cannot meet, or that outcomes have judged. */
async function checkPresets(model) {
  const presets = model.presets.filter((preset) => preset.goal);
  const report = presets.length && model.isLive ? await lastReport(model.name) : null;

  async function statusOf({ name, goal, updated_at: updated }) {
    const isCurrent = report?.version === model.version && new Date(report.measured_at) > new Date(updated);
    if (isCurrent && Object.hasOwn(report.presets, name)) {
      const { status, note } = report.presets[name];
      const [text, tone] = STATUSES[status];
      const basis = `Checked on ${count(report.rows, "recent outcome")}, ${moment(report.measured_at)}.`;
      return { text, tone, note: note ? `${basis} ${sentence(note)}` : basis };
    }
    try {
      await call("POST", route`models/${model.ref}/resolve`, { goal });
      return null;
    } catch (error) {
      return error.status < 500 ? { text: `not met by version ${model.version}`, tone: "bad" } : null;
    }
  }

  return new Map(await Promise.all(presets.map(async (preset) => [preset.name, await statusOf(preset)])));
}

/** Null if the model logs no predictions, or has not been measured yet. */
function lastReport(model) {
  return get(route`models/${model}/monitoring`).catch((error) => {
    if (error.status === 404 || error.status === 409) return null;
    throw error;
  });
}
