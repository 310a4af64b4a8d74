// Every change to a model, and who made it.

import { list, route } from "../lib/api.js";
import { failure } from "../lib/failures.js";
import { moment, weightsText } from "../lib/format.js";
import { button } from "../lib/forms.js";
import { card, listing, row } from "../lib/widgets.js";
import { Query } from "../lib/work.js";
import { presetText } from "./presets.js";

const PAGE = 50;

const COLUMNS = [
  { title: "Change", class: "wide", cell: describe },
  { title: "When", class: "brief", cell: (change) => moment(change.at) },
  { title: "By", cell: (change) => change.by || null },
];

export function readHistory(name) {
  return list(route`models/${name}/history`);
}

/** Its view takes a value that changes whenever the history may have. */
export function historyCard(name) {
  const history = new Query();
  let most = PAGE;
  return (revision) => {
    const { value = [], error } = history.get(revision, () => readHistory(name));
    return card(
      "History",
      failure(error),
      listing("History", COLUMNS, value.toReversed().slice(0, most)),
      value.length > most && row(button("Older changes", () => (most += PAGE), { "data-repeats": true })),
    );
  };
}

function describe(change) {
  const { subject, action, name, version } = change;
  if (subject === "log") return "A change was lost here";
  if (subject === "model") return "The model was deleted";
  if (subject === "logging") return `Logging of predictions was turned ${change.logging ? "on" : "off"}`;
  if (action === "remove")
    return subject === "version" ? `Version ${version} was deleted` : `The ${subject} ${name} was deleted`;
  if (action === "move")
    return `Outcomes moved the preset ${name} to ${weightsText(change.followed?.weights ?? {})}`;
  if (subject === "version") return `Version ${version} was added${name && `, and became ${name}`}`;
  if (subject === "evaluation") return `Version ${version} was evaluated as ${name}`;
  const value = subject === "alias" ? `version ${version}` : presetText(change);
  return `The ${subject} ${name} ${action === "rollback" ? "went back" : "was set"} to ${value}`;
}
