// A model's versions, and making one of them live.

import { href, reload } from "../lib/address.js";
import { call, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { actionButton, forceable } from "../lib/forms.js";
import { badge, card, link, table } from "../lib/widgets.js";

const liveVersion = (aliases) => aliases.find((alias) => alias.name === "live")?.version ?? 0;

export function promoteButton({ name, aliases }, version, kind) {
  const path = route`models/${name}/aliases/live?expect=${liveVersion(aliases)}`;
  const promote = (force) => call("PUT", path, { version, force }).then(reload);
  return actionButton(`Promote version ${version}`, forceable("Move it anyway", promote), { class: kind });
}

export function versionsCard({ name, versions, aliases }) {
  const aliasesOf = (version) =>
    aliases.filter((alias) => alias.version === version).map((alias) => alias.name);
  const rollBack = (force) => call("POST", route`models/${name}/aliases/live/rollback?force=${force}&expect=${liveVersion(aliases)}`).then(reload);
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
      cell: ({ version }) => !aliasesOf(version).includes("live") && promoteButton({ name, aliases }, version, "quiet"),
    },
  ];
  const question = "Make the version that was live before this one live again?";
  return card(
    [
      "Versions",
      versions.length > 1 && actionButton("Roll back", forceable("Move it anyway", rollBack), { confirm: question }),
    ],
    table("Versions", columns, versions.toReversed()),
  );
}
