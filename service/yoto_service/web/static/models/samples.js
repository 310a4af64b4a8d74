// Predictions or pictures on a few rows, at the chosen λ.

import { remember } from "../lib/address.js";
import { sampleRows } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { select } from "../lib/forms.js";
import { oneAtATime } from "../lib/pacing.js";
import { card, hint, notice } from "../lib/widgets.js";
import { gallery, predictions } from "./answers.js";
import { chainsOf, exampleOf, run } from "./chains.js";

const CANDIDATES = 100;
const ROWS = 8;
const PICTURES = 4;

/** `showCall(operation, row)` hears which operation and inputs are on show. */
export function samplesCard(model, choice, query, showCall) {
  const { dataset, ref } = model;
  const chains = chainsOf(model);
  let chain = chains.find(({ title }) => title === query.get("operation")) ?? chains[0];
  let [page, ownPicture, sample] = [0];
  const body = h("div", { class: "stack" });
  const caption = hint();

  const update = oneAtATime(async () => {
    body.ariaBusy = true;
    try {
      const { shown, rows, ends, text } = await (sample ??= pick(model, chain, page, ownPicture));
      showCall(shown.steps[0], rows[0]?.inputs);
      const answers = rows.length
        ? await run(
            shown,
            ref,
            rows.map(({ inputs }) => inputs),
            choice.weights,
          )
        : [];
      const scrolled = body.querySelector(".scroll")?.scrollLeft;
      const view = (shown.outputs.some(isPicture) ? gallery : predictions)(shown, rows, answers, ends);
      // Showing a picture before it is decoded would make the card flicker during a drag.
      await Promise.allSettled(Array.from(view.querySelectorAll("img"), (image) => image.decode()));
      fill(body, rows.length > 0 && view);
      view.scrollLeft = scrolled;
      fill(caption, text);
    } catch (error) {
      sample = null;
      fill(body, notice(error.message, "bad"));
    }
    body.ariaBusy = false;
  });

  function resample(change) {
    return async (event) => {
      await change(event.target);
      sample = null;
      update();
    };
  }

  const switched = resample(({ value }) => {
    chain = chains.find(({ title }) => title === value);
    remember({ operation: value });
  });
  const turned = resample(() => ([page, ownPicture] = [page + 1, null]));
  const opened = resample(async ({ files: [file] }) => (ownPicture = file && (await base64(file))));
  const chooser = h("input", { type: "file", accept: "image/*", class: "unseen", onchange: opened });
  choice.watch(update);
  return card(
    [
      chain.outputs.some(isPicture) ? "Pictures" : "Predictions",
      chains.length > 1 &&
        select(
          { "aria-label": "Operation", onchange: switched },
          chains.map(({ title }) => title),
          chain.title,
        ),
      chain.inputs.some(isPicture) && h("label", { class: "button quiet" }, "Your picture", chooser),
      dataset && h("button", { class: "quiet", onclick: turned }, "Other rows"),
    ],
    body,
    caption,
  );
}

/** The rows to show, each with its `inputs` and all its `known` values, and their answers at both `ends` of λ. */
async function pick({ dataset, ref, space }, chain, page, ownPicture) {
  const hasPictures = [...chain.inputs, ...chain.outputs].some(isPicture);
  const size = hasPictures ? PICTURES : CANDIDATES;
  const isFromData = dataset && !ownPicture;
  const found = isFromData
    ? await sampleRows(dataset, (page % Math.ceil(dataset.rows / size)) * size, size)
    : [new Map()];
  const valueFor = (port, known) => {
    const column = chain.sources.get(port.name);
    return known.has(column) ? known.get(column) : isPicture(port) ? ownPicture : exampleOf(port);
  };
  const rows = found
    .map((known) => ({
      known,
      inputs: new Map(chain.inputs.map((port) => [port.name, valueFor(port, known)])),
    }))
    .filter(({ inputs }) => chain.inputs.every((port) => !isPicture(port) || inputs.get(port.name)));
  const source = isFromData
    ? `Rows of ${dataset.name}, which training may have seen.`
    : "The training data is not on this server, so this row is made of typical values.";
  if (!rows.length) return { shown: chain, rows, text: "Choose a picture to try." };
  if (hasPictures) return { shown: chain, rows, ends: [], text: ownPicture ? "" : source };

  const inputs = rows.map((row) => row.inputs);
  const [low, high] = await Promise.all(space.ends.map((weights) => run(chain, ref, inputs, weights)));
  const classes = chain.outputs.filter((port) => port.type === "category");
  const changing = rows.filter((_, index) =>
    classes.some((port) => low[index].get(port) !== high[index].get(port)),
  );
  return {
    shown: chain,
    rows: [...new Set([...changing, ...rows])].slice(0, ROWS),
    ends: [...low, ...high],
    text: changing.length ? `${source} Those whose answer depends on λ come first.` : source,
  };
}

function isPicture(port) {
  return port.type === "image";
}

function base64(file) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.addEventListener("loadend", () => resolve(reader.result?.split(",")[1]));
    reader.readAsDataURL(file);
  });
}
