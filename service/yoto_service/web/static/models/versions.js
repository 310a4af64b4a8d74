// A model's versions, and making one of them live.

import { href, reload } from "../lib/address.js";
import { call, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { actionButton } from "../lib/forms.js";
import { badge, card, link, table } from "../lib/widgets.js";

export function promoteButton(model, version, kind) {
  const promote = (force) => call("PUT", route`models/${model}/aliases/live`, { version, force });
  return actionButton(`Promote version ${version}`, forceable(promote), { class: kind });
}

export function versionsCard({ name, versions, aliases }) {
  const aliasesOf = (version) =>
    aliases.filter((alias) => alias.version === version).map((alias) => alias.name);
  const rollBack = (force) => call("POST", route`models/${name}/aliases/live/rollback?force=${force}`);
  const columns = [
    {
      title: "Version",
      cell: ({ version }) => link(href("models", name, { version }), `Version ${version}`),
    },
    {
      title: "Aliases",
      cell: ({ version }) => aliasesOf(version).map((alias) => badge(alias, alias === "live" ? "good" : "")),
    },
    { title: "Trained", cell: (each) => moment(each.created_at) },
    { title: "Job", class: "wide", cell: ({ job }) => link(href("jobs", job), job) },
    {
      title: h("span", { class: "unseen" }, "Actions"),
      class: "number",
      cell: ({ version }) => !aliasesOf(version).includes("live") && promoteButton(name, version, "quiet"),
    },
  ];
  const question = "Make the version that was live before this one live again?";
  return card(
    [
      "Versions",
      versions.length > 1 && actionButton("Roll back", forceable(rollBack), { confirm: question }),
    ],
    table("Versions", columns, versions.toReversed()),
  );
}

/** An action that moves an alias. If the server says that this would break callers, it offers to insist. */
function forceable(move) {
  return () =>
    move(false).then(reload, (error) => {
      if (error.status === 409 && /\bforce\b/.test(error.message)) {
        error.remedy = actionButton("Move it anyway", () => move(true).then(reload));
      }
      throw error;
    });
}
