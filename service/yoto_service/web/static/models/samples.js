// Predictions or pictures on a few rows, at the chosen λ.

import { remember } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";
import { select } from "../lib/forms.js";
import { oneAtATime } from "../lib/pacing.js";
import { card, hint, notice } from "../lib/widgets.js";
import { gallery, predictions } from "./answers.js";
import { chainsOf, isPicture, run } from "./chains.js";
import { pickRows } from "./picking.js";
import { fileAsBase64 } from "./pictures.js";

/** `showCall(operation, inputs)` hears which operation and first row are on show. */
export function samplesCard(model, choice, query, showCall) {
  const chains = chainsOf(model);
  const titles = chains.map(({ title }) => title);
  const chainNamed = (name) => chains.find(({ title }) => title === name) ?? chains[0];
  const wanted = { chain: chainNamed(query.get("operation")), page: 0, picture: null };
  const body = h("div", { class: "stack" });
  const note = hint();
  let sample;

  async function show({ chain, rows, ends, caption }) {
    const inputs = rows.map((row) => row.inputs);
    showCall(chain.steps[0], inputs[0]);
    fill(note, caption);
    if (!rows.length) return fill(body);
    const answers = await run(chain, model.ref, inputs, choice.weights);
    const view = (chain.outputs.some(isPicture) ? gallery : predictions)(chain, rows, answers, ends);
    // Showing a picture before it is decoded would make the card flicker during a drag.
    await Promise.allSettled(Array.from(view.querySelectorAll("img"), (image) => image.decode()));
    const scrolled = body.firstChild?.scrollLeft;
    fill(body, view);
    view.scrollLeft = scrolled;
  }

  const update = oneAtATime(async () => {
    body.ariaBusy = true;
    try {
      await show(await (sample ??= pickRows(model, wanted.chain, wanted.page, wanted.picture)));
    } catch (error) {
      sample = null;
      fill(body, notice(error.message, "bad"));
    }
    body.ariaBusy = false;
  });

  function want(changes) {
    Object.assign(wanted, changes);
    sample = null;
    update();
  }

  function switched({ target: { value } }) {
    remember({ operation: value });
    want({ chain: chainNamed(value) });
  }

  async function opened({ target }) {
    const [file] = target.files;
    if (file) want({ picture: await fileAsBase64(file) });
    target.value = "";
  }

  const chooser = h("input", { type: "file", accept: "image/*", class: "unseen", onchange: opened });
  const turned = () => want({ page: wanted.page + 1, picture: null });
  choice.watch(update);
  return card(
    [
      chains[0].outputs.some(isPicture) ? "Pictures" : "Predictions",
      chains.length > 1 &&
        select({ "aria-label": "Operation", onchange: switched }, titles, wanted.chain.title),
      chains.some(({ inputs }) => inputs.some(isPicture)) &&
        h("label", { class: "button quiet" }, "Your picture", chooser),
      model.dataset && h("button", { class: "quiet", onclick: turned }, "Other rows"),
    ],
    body,
    note,
  );
}
