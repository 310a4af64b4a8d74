// What metrics and weights mean, in words.

import { number } from "../lib/format.js";

/** For each metric, what it is, and whether more of it is `better`. */
const METRICS = new Map(
  [
    ["accuracy", "the share of rows that get the right class", true],
    ["recall", "the share of the positive rows that is found", true],
    ["precision", "the share of positive answers that is right", true],
    ["false_positive_rate", "the share of the other rows that gets a false alarm"],
    ["positive_rate", "the share of rows that gets a positive answer"],
    ["mean_probability", "the mean predicted chance of the positive class"],
    ["auc", "how often a positive row ranks above another; 0.5 is chance", true],
    ["log_loss", "how surprised the model is by the truth"],
    ["calibration_error", "how far predicted chances are from real ones"],
    ["skill", "the share of a constant guess's loss that is removed", true],
    ["cost", "the mean cost of mistakes, in your units"],
    ["parity_gap", "the largest gap between groups in positive answers"],
    ["parity_ratio", "the lowest group's rate of positive answers over the highest's", true],
    ["opportunity_gap", "the largest gap between groups in recall"],
    ["odds_gap", "the largest gap between groups in recall or false alarms"],
    ["rmse", "the typical error, with large ones counting more"],
    ["mae", "the mean size of the error"],
    ["pinball", "the error of a quantile, in your units"],
    ["coverage", "the share of rows at or below the prediction", true],
    ["shortfall", "by how much predictions are too low, on average"],
    ["excess", "by how much predictions are too high, on average"],
    ["parameters", "the size of the exported network"],
    ["psnr", "picture quality, in decibels", true],
    ["bpp", "file size, in bits for each pixel"],
  ].map(([name, meaning, isMoreBetter = false]) => [name, { meaning, isMoreBetter }]),
);

const EQUAL = ["more accurate", "more equal"];

/** For each kind of objective, or term of a built-in task: the metric that it moves, and its slider's ends. */
const TERMS = new Map(
  Object.entries({
    false_negative: { metric: "recall", ends: ["fewer false alarms", "fewer misses"] },
    false_positive: { metric: "false_positive_rate", ends: ["fewer misses", "fewer false alarms"] },
    cross_entropy: { metric: "accuracy" },
    focal: { metric: "accuracy" },
    under: { metric: "shortfall", ends: ["lower predictions", "higher predictions"] },
    over: { metric: "excess", ends: ["higher predictions", "lower predictions"] },
    quantile: { metric: "coverage", ends: ["low quantiles", "high quantiles"] },
    squared_error: { metric: "rmse" },
    absolute_error: { metric: "mae" },
    parity_gap: { metric: "parity_gap", ends: EQUAL },
    opportunity_gap: { metric: "opportunity_gap", ends: EQUAL },
    odds_gap: { metric: "odds_gap", ends: EQUAL },
    size: { metric: "parameters", ends: ["more accurate", "smaller"] },
    l2: { ends: ["a closer fit", "a smoother model"] },
    "vae.reconstruction": { metric: "psnr" },
    "vae.kl": { ends: ["sharper pictures", "a simpler code"] },
    "codec.rate": { metric: "bpp", ends: ["better pictures", "smaller files"] },
    "codec.distortion": { metric: "psnr", ends: ["smaller files", "better pictures"] },
  }),
);

/** A metric's entry in `METRICS`. Its name may have a target, a group or a segment: `churn.recall[sex:F]`. */
export function aboutMetric(name) {
  const [, whole, column, value] = name.match(/^(.*?)(?:\[(.*?):(.*)\])?$/s);
  const known = METRICS.get(whole.split(".").findLast((part) => METRICS.has(part)));
  if (!known || !column) return known ?? {};
  return { ...known, meaning: `${known.meaning}, where ${column} is ${value}` };
}

/** `{metric, ends, column}` for one of a version's terms. A task of the user's own has only the `ends`. */
export function aboutTerm(info, term) {
  const objective = objectivesOf(info)[term];
  const known = TERMS.get(objective?.kind ?? `${info.task}.${term}`);
  return { ends: ["matters less", "matters more"], ...known, column: objective?.column };
}

/** What a term's weight stands for among all the `weights`, such as a quantile or a ratio of costs. */
export function weightMeaning(info, term, weights) {
  const objectives = objectivesOf(info);
  const { kind, column } = objectives[term] ?? {};
  const siblings = Object.entries(objectives).filter(([, each]) => each.column === column);
  const total = (...kinds) =>
    siblings.filter(([, each]) => kinds.includes(each.kind)).reduce((sum, [name]) => sum + weights[name], 0);
  const isOnly = (...kinds) => siblings.every(([, each]) => kinds.includes(each.kind));
  if (kind === "quantile") return `Predicts ${quantile(weights[term])} of ${column}.`;
  // With costs of their own, the weights are no longer the whole ratio.
  if (siblings.some(([, each]) => each.cost != null)) return null;
  if (isOnly("under", "over") && column) {
    const [under, over] = [total("under"), total("over")];
    return `Too low costs ${times(under / over)} too high, so it predicts ${quantile(under / (under + over))}.`;
  }
  if (kind === "false_negative" || kind === "false_positive") {
    const ratio =
      total("false_negative", "cross_entropy", "focal") / total("false_positive", "cross_entropy", "focal");
    return `Missing a “${objectives[term].positive}” costs ${times(ratio)} a false alarm.`;
  }
  return null;
}

function objectivesOf(info) {
  return info.task === "supervised" && info.spec ? info.spec.task.objectives : {};
}

function quantile(level) {
  return `the ${number(100 * level, level > 0.99 ? 4 : 3)}% quantile`;
}

function times(ratio) {
  return `${number(ratio, 3)} times as much as`;
}
