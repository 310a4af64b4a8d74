// Predictions or pictures on a few rows, at the chosen λ.

import { h, redraw } from "../lib/dom.js";
import { failure } from "../lib/failures.js";
import { fileInput } from "../lib/files.js";
import { button, select } from "../lib/forms.js";
import { card, hint, notice, pending } from "../lib/widgets.js";
import { Query } from "../lib/work.js";
import { gallery, predictions } from "./answers.js";
import { chainShown, chainsOf, isPicture, run } from "./chains.js";
import { NO_POINT } from "./metrics.js";
import { pickRows } from "./picking.js";
import { readPicture } from "./pictures.js";

/** The menu that sets `shown.operation`, if the model has several. */
export function operationMenu(chains, shown) {
  const titles = chains.map(({ title }) => title);
  const change = (title) => (shown.operation = title);
  return (
    titles.length > 1 &&
    select(chainShown(chains, shown).title, titles, change, { "aria-label": "Operation" })
  );
}

export function samplesCard(model, choice, shown) {
  const chains = chainsOf(model);
  const [picked, answered] = [new Query(), new Query()];
  /** Which rows to show. `turn` rises with every change, and so stands for the picture in a query's key. */
  const wanted = { page: 0, picture: null, turn: 0 };

  function want(changes) {
    Object.assign(wanted, changes, { turn: wanted.turn + 1 });
    redraw();
  }

  function content() {
    const { weights } = choice.point;
    if (!weights) return notice(NO_POINT);
    const chain = chainShown(chains, shown);
    const key = [chain.title, wanted.turn];
    const sample = picked.get(key, () => pickRows(model, chain, wanted.page, wanted.picture));
    if (sample.pending || sample.error) return pending(sample.pending, retry(sample.error));
    const { rows, ends, caption } = sample.value;
    if (!rows.length) return hint(caption);
    const {
      value,
      error,
      pending: isPending,
    } = answered.get([key, weights], async () => {
      const { answers } = await run(
        chain,
        model.ref,
        rows.map((row) => row.inputs),
        weights,
      );
      return (chain.outputs.some(isPicture) ? gallery : predictions)(chain, rows, answers, ends);
    });
    return pending(isPending || choice.point.pending, value, retry(error), hint(caption));
  }

  const retry = (error) =>
    failure(
      error,
      button("Try again", () => want({})),
    );
  const chooser = fileInput(async (file) => want({ picture: await readPicture(file) }), {
    accept: "image/*",
    class: "unseen",
  });
  const turnPage = () => want({ page: wanted.page + 1, picture: null });
  return () =>
    card(
      [
        chains[0].outputs.some(isPicture) ? "Pictures" : "Predictions",
        operationMenu(chains, shown),
        chains.some(({ inputs }) => inputs.some(isPicture)) &&
          h("label", { class: "button quiet" }, "Your picture", chooser),
        model.dataset && button("Other rows", turnPage, { class: "quiet", "data-repeats": true }),
      ],
      content(),
    );
}
