// Which rows to show a model's answers on.

import { sampleRows } from "../lib/api.js";
import { exampleOf, isPicture, run } from "./chains.js";
import { LONGEST_SIDE, shrunk } from "./pictures.js";

const CANDIDATES = 100;
const ROWS = 9;
const PICTURES = 4;

/**
 * `{chain, rows, ends, caption}`. A row has the chain's `inputs` and all its `known` values. `ends` are answers at
 * both ends of λ. Without the training data, or with the user's own picture, there is one row of typical values.
 */
export async function pickRows({ dataset, ref, space }, chain, page, ownPicture) {
  const hasPictures = [...chain.inputs, ...chain.outputs].some(isPicture);
  const hasText = chain.inputs.some((port) => port.type === "text");
  const size = hasPictures ? PICTURES : hasText ? ROWS : CANDIDATES;
  const isFromData = dataset && !ownPicture;
  const found = isFromData
    ? await sampleRows(dataset, (page % Math.ceil(dataset.rows / size)) * size, size)
    : [new Map()];
  const remarks = new Set([
    isFromData
      ? `Rows of ${dataset.name}, which training may have seen.`
      : !ownPicture &&
        "This server has no training data for the model, so this row is made of typical values.",
  ]);

  if (chain.inputs.some(isPicture) && chain.outputs.some(isPicture))
    remarks.add("Each input is on the left.");

  async function inputOf(port, known) {
    const column = chain.sources.get(port.name);
    if (!isPicture(port)) return known.has(column) ? known.get(column) : exampleOf(port);
    const picture = known.get(column) ?? ownPicture;
    const small = picture && (await shrunk(picture));
    if (small !== picture) remarks.add(`Large pictures are scaled down to ${LONGEST_SIDE} pixels here.`);
    return small;
  }

  let rows = [];
  for (const known of found) {
    const inputs = new Map();
    for (const port of chain.inputs) inputs.set(port.name, await inputOf(port, known));
    if (chain.inputs.filter(isPicture).every((port) => inputs.get(port.name))) rows.push({ known, inputs });
  }
  if (!rows.length) return { chain, rows, caption: "Choose a picture to try." };

  const inputs = rows.map((row) => row.inputs);
  const [low = [], high = []] = hasPictures
    ? []
    : await Promise.all(
        space.ends.map((weights) => run(chain, ref, inputs, weights).then(({ answers }) => answers)),
      );
  const classes = chain.outputs.filter((port) => port.type === "category");
  const changing = rows.filter((_, index) =>
    classes.some((port) => low[index]?.get(port) !== high[index]?.get(port)),
  );
  if (isFromData && changing.length) remarks.add("Those whose answer depends on λ come first.");
  rows = [...new Set([...changing, ...rows])].slice(0, ROWS);
  return { chain, rows, ends: [...low, ...high], caption: [...remarks].filter(Boolean).join(" ") };
}
