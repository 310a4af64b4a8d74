// A chain's answers beside the rows that they are for.

import { h } from "../lib/dom.js";
import { number, percent } from "../lib/format.js";
import { badge, gauge, table, valueOf } from "../lib/widgets.js";
import { isPicture } from "./chains.js";

const MOST_INPUTS = 50;

/** `ends` are answers from both ends of λ, which set the scale of a number's bar. */
export function predictions(chain, rows, answers, ends) {
  const outputs = chain.outputs.flatMap((port) => {
    const show = presenter(
      port,
      ends.map((answer) => answer.get(port)),
    );
    const isKnown = rows.some(({ known }) => known.has(port.name));
    return [
      { title: titleOf(port), class: "answer", cell: (_, index) => show(answers[index].get(port)) },
      ...(isKnown ? [{ title: "actual", cell: ({ known }) => valueOf(port, known.get(port.name)) }] : []),
    ];
  });
  const inputs = chain.inputs.slice(0, MOST_INPUTS).map((port) => ({
    title: port.name,
    class: `muted ${port.type}`,
    cell: (row) => valueOf(port, row.inputs.get(port.name)),
  }));
  return table("Predictions", [...outputs, ...inputs], rows);
}

/** One row's answers, each under its name. */
export function answerList(answer) {
  const entry = ([port, value]) =>
    h("div", null, h("dt", null, titleOf(port)), h("dd", null, presenter(port, [])(value)));
  return h("dl", { class: "facts" }, Array.from(answer, entry));
}

export function gallery(chain, rows, answers) {
  const figures = rows.map(({ inputs }, index) => {
    const values = [...chain.inputs.map((port) => [port, inputs.get(port.name)]), ...answers[index]];
    const pictures = values.filter(([port]) => isPicture(port)).map(([port, value]) => valueOf(port, value));
    const others = [...answers[index]].filter(([port]) => !isPicture(port));
    const words = others.map(([port, value]) => h("div", null, `${port.name}: `, presenter(port, [])(value)));
    return h("figure", null, h("div", null, pictures), h("figcaption", { class: "hint" }, words));
  });
  return h("div", { class: "gallery" }, figures);
}

function titleOf({ name, type, labels }) {
  if (type !== "tensor" || !labels) return name;
  return labels.length === 2 ? `chance of ${labels[1]}` : "likeliest";
}

function presenter(port, others) {
  const { type, labels } = port;
  if (type === "category")
    return (label) => badge(String(label), labels?.length === 2 && label === labels[0] ? "" : "accent");
  if (type === "tensor" && labels) {
    return (shares) => {
      const index = labels.length === 2 ? 1 : shares.indexOf(Math.max(...shares));
      const share = percent(shares[index]);
      return [gauge(shares[index]), labels.length === 2 ? share : `${labels[index]} (${share})`];
    };
  }
  if (type !== "number") return (value) => valueOf(port, value);
  const [least, most] = [Math.min(...others), Math.max(...others)];
  return (value) => [
    most > least && gauge((value - least) / (most - least)),
    value == null ? "–" : number(value),
  ];
}
