// The explorer: one version of a model, with cards that all follow one choice of λ.

import { go } from "../lib/address.js";
import { findDataset, get, list, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count } from "../lib/format.js";
import { select } from "../lib/forms.js";
import { badge, disclosure, heading, notice } from "../lib/widgets.js";
import { callCard } from "./call.js";
import { Choice } from "./choice.js";
import { frontCard } from "./front.js";
import { goalCard } from "./goal.js";
import { metricsCard } from "./metrics.js";
import { presetsCard } from "./presets.js";
import { quantitiesOf } from "./quantities.js";
import { samplesCard } from "./samples.js";
import { slidersCard } from "./sliders.js";
import { Space } from "./space.js";
import { promoteButton, versionsCard } from "./versions.js";

export async function modelView({ id: name, query, signal }) {
  const model = await load(name, query);
  const { info, isLive, version, evaluation } = model;
  const choice = new Choice(model, signal);
  const stale = await choice.restore(query).then(
    () => null,
    (error) => notice(error.message, "warn"),
  );
  const call = callCard(model, choice);

  const picker = (label, options, chosen, toQuery) =>
    options.length > 1 &&
    select(
      { "aria-label": label, onchange: (event) => go("models", name, toQuery(event.target.value)) },
      options,
      chosen,
    );
  const versions = model.versions.map((each) => [each.version, `Version ${each.version}`]);
  const evaluations = Object.keys(model.versions.find((each) => each.version === version).evaluations);
  const fronts = [["", "On the test rows"], ...evaluations.map((each) => [each, `On ${each}`])];
  const facts = [
    `Version ${version}`,
    info.task,
    count(info.size.parameters, "parameter"),
    bytes(info.size.bytes),
  ];
  return [
    heading(
      name,
      [isLive ? badge("live", "good") : badge("not live", "warn"), facts.join(" · ")],
      picker("Rows measured", fronts, evaluation, (chosen) => ({ version, evaluation: chosen || null })),
      picker("Version", versions, version, (chosen) => ({ version: chosen })),
      !isLive && promoteButton(model, version, "primary"),
    ),
    stale,
    h(
      "div",
      { class: "explorer" },
      h(
        "div",
        { class: "side stack" },
        slidersCard(model, choice),
        goalCard(model, choice),
        presetsCard(model, choice),
      ),
      h(
        "div",
        { class: "stack" },
        metricsCard(model, choice),
        h(
          "div",
          { class: "pair" },
          frontCard(model, choice, query),
          samplesCard(model, choice, query, call.show),
        ),
        call.element,
        versionsCard(model),
        info.notes.length > 0 &&
          disclosure(
            "Notes from training",
            info.notes.map((note) => notice(note)),
          ),
      ),
    ),
  ];
}

async function load(name, query) {
  const [info, versions, aliases, presets] = await Promise.all([
    get(route`models/${name}@${query.get("version") ?? "live"}`),
    ...["versions", "aliases", "presets"].map((part) => list(route`models/${name}/${part}`)),
  ]);
  const { version } = info;
  // Every call names the version, so that a promotion elsewhere cannot mix two of them on one screen.
  const ref = `${name}@${version}`;
  const evaluation = query.get("evaluation") ?? undefined;
  const [front, dataset] = await Promise.all([
    get(evaluation ? route`models/${ref}/front?evaluation=${evaluation}` : route`models/${ref}/front`),
    info.spec && findDataset(info.spec.dataset),
  ]);
  const space = new Space(info, front);
  const isLive = aliases.some((alias) => alias.name === "live" && alias.version === version);
  const quantities = quantitiesOf(front, space);
  return {
    name,
    version,
    ref,
    isLive,
    info,
    versions,
    aliases,
    presets,
    evaluation,
    front,
    dataset,
    space,
    quantities,
  };
}
