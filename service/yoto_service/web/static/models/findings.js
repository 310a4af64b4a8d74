// What the held-out rows say about a version as a whole, and what training noted.

import { h } from "../lib/dom.js";
import { sentence } from "../lib/failures.js";
import { measured, number } from "../lib/format.js";
import { card, gauge, hint, listing, notice } from "../lib/widgets.js";

const MOST_INPUTS = 15;

/** The reasons to distrust a version, which belong above everything else. */
export function concerns({ findings }) {
  return (findings?.concerns ?? []).map(({ message }) => notice(sentence(message), "warn"));
}

export function findingsCard({ findings, notes }) {
  const shownAbove = (findings?.concerns ?? []).map(({ message }) => message);
  const remarks = notes.filter((note) => !shownAbove.includes(note));
  if (!findings && !remarks.length) return null;
  return card(
    "Findings",
    findings && [skills(findings), importances(findings)],
    remarks.map((note) => notice(note)),
  );
}

function skills({ skill }) {
  return Object.entries(skill).map(([target, { value, interval }]) => {
    const [share, low, high] = measured({
      value: 100 * value,
      low: 100 * interval[0],
      high: 100 * interval[1],
    });
    return h(
      "p",
      null,
      "For ",
      h("strong", null, target),
      `, it removes ${share}% of a constant guess's loss (${low}% to ${high}%).`,
    );
  });
}

function importances({ importance }) {
  const entries = Object.entries(importance)
    .sort(([, a], [, b]) => b - a)
    .slice(0, MOST_INPUTS);
  if (!entries.length) return null;
  const [[, largest]] = entries;
  const columns = [
    { title: "Input", cell: ([name]) => name },
    { title: "Importance", class: "wide", cell: ([, loss]) => [gauge(loss / largest), number(loss, 2)] },
  ];
  return [
    listing("Importance", columns, entries),
    hint("Importance is the skill that is lost when an input's values are shuffled."),
  ];
}
