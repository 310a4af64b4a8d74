// One version of a model, with cards that all follow one choice of λ.
//
// A card is made once, by a function that gives its view. Its own state, such as a half-typed name, lives there.

import { href, reload } from "../lib/address.js";
import { call, route } from "../lib/api.js";
import { confirm } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { failure } from "../lib/failures.js";
import { bytes, count } from "../lib/format.js";
import { actionButton, outcome, radios, select } from "../lib/forms.js";
import { badge, card, Disclosure, heading, hint, link } from "../lib/widgets.js";
import { Action } from "../lib/work.js";
import { auditCard, evaluationCard } from "./assessment.js";
import { Choice } from "./choice.js";
import { comparisonCard } from "./comparison.js";
import { exportCard, scoringCard } from "./downloads.js";
import { concerns, findingsCard } from "./findings.js";
import { frontCard } from "./front.js";
import { goalCard } from "./goal.js";
import { historyCard, readHistory } from "./history.js";
import { metricsCard } from "./metrics.js";
import { Model } from "./model.js";
import { presetsCard } from "./presets.js";
import { samplesCard } from "./samples.js";
import { slidersCard } from "./sliders.js";
import { trialCards } from "./trial.js";
import { promote, versionsCard } from "./versions.js";

const TABS = [
  ["explore", "Explore"],
  ["use", "Use"],
  ["check", "Check"],
  ["manage", "Manage"],
];

export async function modelScreen({ id: name, query, signal }) {
  let model;
  try {
    model = await Model.load(name, query.get("version"));
  } catch (error) {
    return unavailableScreen(name, error);
  }
  const choice = new Choice(model, query);
  /** What is on show, besides the choice. Null stands for the usual. */
  const shown = Object.fromEntries(["tab", "x", "y", "operation"].map((key) => [key, query.get(key)]));
  const queryFor = (version) => ({ version, ...choice.query, ...shown });
  const addressOf = (version) => href("models", name, queryFor(version));

  const top = topOf(model, choice, addressOf);
  const side = [slidersCard, goalCard, presetsCard].map((make) => make(model, choice));
  const tabs = tabsOf(model, choice, shown, addressOf, signal);

  function view() {
    const tab = TABS.some(([key]) => key === shown.tab) ? shown.tab : "explore";
    const content = h("div", { key: tab, class: "stack" }, tabs[tab]());
    return [
      top(),
      concerns(model.info),
      radios("View", "tabs views", tab, TABS, (chosen) => (shown.tab = chosen)),
      tab === "manage"
        ? content
        : h(
            "div",
            { class: `explorer ${tab}` },
            h(
              "div",
              { class: "side stack" },
              side.map((each) => each()),
            ),
            content,
          ),
    ];
  }

  return { title: name, view, query: () => queryFor(model.version) };
}

/** The view of each tab. */
function tabsOf(model, choice, shown, addressOf, signal) {
  const make = (cardOf) => cardOf(model, choice, shown);
  const [metrics, front, samples] = [metricsCard, frontCard, samplesCard].map(make);
  const [trial, scoring, exporting] = [trialCards, scoringCard, exportCard].map(make);
  const [comparison, evaluation, audit] = [
    make(comparisonCard),
    make(evaluationCard),
    auditCard(model, signal),
  ];
  const [versions, history] = [versionsCard(model, addressOf, signal), historyCard(model.name)];
  const pair = (...cards) => h("div", { class: "pair" }, cards);
  const pushed = card(
    "Measuring again",
    hint("This version was pushed without its losses. Compare, evaluate and audit it where it was trained."),
  );
  return {
    explore: () => [metrics(), pair(front(), samples())],
    use: () => [trial(), pair(scoring(), exporting())],
    check: () => [
      findingsCard(model.info),
      model.info.pushed ? pushed : [comparison(), evaluation(), audit()],
    ],
    manage: () => [versions(), history(model.revision)],
  };
}

function topOf(model, choice, addressOf) {
  const { name, version, info } = model;
  const [promotion, menu] = [new Action(), new Disclosure()];
  const facts = [
    `Version ${version}`,
    info.pushed ? "pushed" : info.task,
    count(info.size.parameters, "parameter"),
    bytes(info.size.bytes),
  ];

  // These are links and not a menu, in which an arrow key would leave the screen. The choice goes along.
  const versionLinks = () =>
    model.versions
      .toReversed()
      .map((each) =>
        link(
          addressOf(each.version),
          `Version ${each.version}${each.version === model.live ? " (live)" : ""}`,
        ),
      );

  return () => {
    const evaluations = Object.keys(model.evaluations).map((each) => [each, `On ${each}`]);
    const measuredOn = select(
      choice.evaluation ?? null,
      [[null, "On the test rows"], ...evaluations],
      (chosen) => choice.useEvaluation(chosen),
      { "aria-label": "Rows measured" },
    );
    return [
      heading(
        name,
        [model.isLive ? badge("live", "good") : badge("not live", "warn"), facts.join(" · ")],
        (evaluations.length > 0 || choice.evaluation) && measuredOn,
        model.versions.length > 1 && h("div", { class: "popup" }, menu.view("Other versions", versionLinks)),
        !model.isLive &&
          actionButton(promotion, `Promote version ${version}`, () => promote(model, version), {
            class: "primary",
          }),
      ),
      outcome(promotion),
      !choice.goal && failure(model.frontOn(choice.evaluation).error),
    ];
  };
}

/** A model whose log has a gap can be repaired, and one that has been deleted still has its history. */
async function unavailableScreen(name, error) {
  const action = new Action();

  async function repair() {
    const effect = "The model goes on without the lost changes. If a backup has them, restore it instead.";
    await confirm(`Repair ${name}?`, effect, "Repair", "danger");
    await call("POST", route`models/${name}/repair`);
    reload();
  }

  const canRepair = error.kind === "Unreadable" && /\brepair\b/.test(error.message);
  const changes = error.status === 404 ? await readHistory(name).catch(() => []) : [];
  if (!canRepair && !changes.length) throw error;
  const history = historyCard(name);
  return {
    title: name,
    view: () => [
      heading(name, null, canRepair && actionButton(action, "Repair", repair)),
      failure(error),
      outcome(action),
      changes.length > 0 && history(0),
    ],
  };
}
