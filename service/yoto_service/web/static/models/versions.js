// A model's versions: making one live, going back, adding one from a file, and deleting.

import { go, href } from "../lib/address.js";
import { call, route } from "../lib/api.js";
import { confirm, insisting } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { fileInput, formWith } from "../lib/files.js";
import { count, moment } from "../lib/format.js";
import { actionButton, outcome } from "../lib/forms.js";
import { badge, card, link, listing, row } from "../lib/widgets.js";
import { Action } from "../lib/work.js";

/** Make a version live, if the live one is still the one on screen. Gives what to tell the user. */
export async function promote(model, version) {
  const { name, live } = model;
  const instead = live ? ` instead of version ${live}` : "";
  await confirm(
    `Promote version ${version}?`,
    `Every caller of ${name} will get version ${version}${instead}, within seconds.`,
    "Promote",
  );
  const path = route`models/${name}/aliases/live?expect=${live ?? 0}`;
  const { notes } = await model.change(() =>
    insisting("Promote", (force) => call("PUT", path, { version, force })),
  );
  return [`Version ${version} is now live.`, ...notes].join(" ");
}

export function versionsCard(model, addressOf, signal) {
  const { name } = model;
  const action = new Action();
  const aliasesOf = (version) =>
    model.aliases.filter((alias) => alias.version === version).map((alias) => alias.name);

  async function rollBack() {
    const { live } = model;
    const effect = `Every caller of ${name} will get the version that was live before it, within seconds.`;
    await confirm(`Roll back from version ${live}?`, effect, "Roll back");
    const path = (force) => route`models/${name}/aliases/live/rollback?expect=${live}&force=${force}`;
    const { version } = await model.change(() =>
      insisting("Roll back", (force) => call("POST", path(force))),
    );
    return `Version ${version} is live again.`;
  }

  async function push(file) {
    const data = await formWith(file);
    const { version } = await model.change(() => call("POST", route`models/${name}/versions`, data));
    return `Version ${version} has been added. It goes live when you promote it.`;
  }

  async function deleteVersion(version) {
    await confirm(
      `Delete version ${version}?`,
      `Requests for ${name}@${version} will fail. This cannot be undone.`,
      "Delete",
      "danger",
    );
    const path = (force) => route`models/${name}/versions/${version}?force=${force}`;
    await insisting("Delete", (force) => call("DELETE", path(force)));
    const message = `Version ${version} has been deleted.`;
    if (version === model.version && !signal.aborted)
      return go(href("models", name, { tab: "manage" }), message);
    await model.refresh();
    return message;
  }

  async function deleteModel() {
    const versions = count(model.versions.length, "version");
    const effect = `Its ${versions} and its presets go for good. Only its history stays.`;
    await confirm(`Delete the model ${name}?`, effect, "Delete", "danger");
    await insisting("Delete", (force) => call("DELETE", route`models/${name}?force=${force}`));
    if (!signal.aborted) go(href("models"), `The model ${name} has been deleted.`);
  }

  const versionButton = (label, version, work) =>
    actionButton(action, label, () => work(version), {
      class: "quiet",
      "aria-label": `${label} version ${version}`,
    });
  const columns = [
    { title: "Version", cell: ({ version }) => link(addressOf(version), `Version ${version}`) },
    {
      title: "Aliases",
      cell: ({ version }) => aliasesOf(version).map((alias) => badge(alias, alias === "live" ? "good" : "")),
    },
    { title: "Added", class: "brief", cell: (each) => moment(each.created_at) },
    {
      title: "Job",
      cell: ({ job }) => (job.startsWith("push-") ? "pushed from a file" : link(href("jobs", job), job)),
    },
    {
      class: "number brief",
      cell: ({ version }) => [
        version !== model.live && versionButton("Promote", version, () => promote(model, version)),
        !aliasesOf(version).length && versionButton("Delete", version, deleteVersion),
      ],
    },
  ];
  const chooser = fileInput((file) => action.run(() => push(file)), { accept: ".zip", class: "unseen" });

  return () =>
    card(
      ["Versions", model.live && model.versions.length > 1 && actionButton(action, "Roll back", rollBack)],
      outcome(action),
      listing("Versions", columns, model.versions.toReversed(), ({ version }) => version),
      row(
        h("label", { class: "button" }, "Add a saved model", chooser),
        actionButton(action, "Delete the model", deleteModel),
      ),
    );
}
