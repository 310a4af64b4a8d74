// A prediction on values that the user types, and the call that gives the same.

import { h, redraw } from "../lib/dom.js";
import { failure, sentence } from "../lib/failures.js";
import { dropZone } from "../lib/files.js";
import { number, numberOrText } from "../lib/format.js";
import { field, select, textArea, textInput } from "../lib/forms.js";
import { card, hint, notice, pending } from "../lib/widgets.js";
import { Query } from "../lib/work.js";
import { answerList } from "./answers.js";
import { callCard } from "./call.js";
import { chainShown, chainsOf, exampleOf, isPicture, run } from "./chains.js";
import { NO_POINT } from "./metrics.js";
import { readPicture } from "./pictures.js";
import { operationMenu } from "./samples.js";

const MOST_LABELS_IN_A_MENU = 50;

export function trialCards(model, choice, shown) {
  const chains = chainsOf(model);
  const call = callCard(model, choice);
  const answered = new Query();
  /** For each input that the user has touched, its text, label or picture. */
  const entered = new Map();
  const files = new Map();
  /** Rises with every edit, and so stands for the values in the query's key. */
  let edits = 0;

  function enter(port, value) {
    entered.set(port.name, value);
    edits++;
    redraw();
  }

  function entryOf(port) {
    if (entered.has(port.name)) return entered.get(port.name);
    const example = exampleOf(port);
    return port.type === "tensor" ? JSON.stringify(example) : String(example ?? "");
  }

  function pictureZone(port) {
    async function choose(file) {
      const picture = await readPicture(file);
      files.set(port.name, file);
      enter(port, picture);
    }
    return dropZone(port.name, files.get(port.name), choose, `A picture for the input ${port.name}`);
  }

  function control(port) {
    const [entry, change, name] = [entryOf(port), (value) => enter(port, value), `input ${port.name}`];
    if (port.type === "text" || port.type === "tensor") return textArea(entry, change, { name, rows: 3 });
    if (!port.labels || port.labels.length > MOST_LABELS_IN_A_MENU) return textInput(entry, change, { name });
    return select(entry, [["", "(blank)"], ...port.labels.map(String)], change, { name });
  }

  function answer(chain, row, weights) {
    if (!weights) return { view: notice(NO_POINT) };
    if (chain.inputs.some((port) => isPicture(port) && !row.get(port.name)))
      return { view: hint("Choose a picture.") };
    const {
      value,
      error,
      pending: isPending,
    } = answered.get([chain.title, edits, weights], () => run(chain, model.ref, [row], weights));
    const content = value && [
      answerList(value.answers[0]),
      remarks(chain, value.reply).map((text) => notice(text, "warn")),
    ];
    const cell = error?.cell;
    const isBesideControl = chain.inputs.some((port) => port.name === cell?.input && !isPicture(port));
    return {
      cell,
      view: pending(isPending || choice.point.pending, content, !isBesideControl && failure(error)),
    };
  }

  return () => {
    const chain = chainShown(chains, shown);
    const row = new Map(chain.inputs.map((port) => [port.name, valueOf(port, entryOf(port))]));
    const { cell, view } = answer(chain, row, choice.point.weights);
    const fields = chain.inputs.map((port) =>
      isPicture(port)
        ? pictureZone(port)
        : field(port.name, control(port), { error: cell?.input === port.name && sentence(cell.reason) }),
    );
    return [
      card(
        ["Try your own values", operationMenu(chains, shown)],
        h("div", { class: "fields" }, fields),
        view,
      ),
      call(chain.steps[0], row),
    ];
  };
}

/** What a request sends for an entry. A text that is no number or list goes as it is, for the server to judge. */
function valueOf({ type }, entry) {
  if (entry === "" && type !== "text") return null;
  if (type === "number") return numberOrText(entry);
  if (type !== "tensor") return entry;
  try {
    return JSON.parse(entry);
  } catch {
    return entry;
  }
}

function remarks({ inputs }, { unseen, outside = {}, notes }) {
  const beyond = inputs.filter(({ name }) => Object.hasOwn(outside, name));
  return [
    ...Object.keys(unseen).map((name) => `Training did not see this value of ${name}.`),
    ...beyond.map(
      ({ name, bounds }) => `Training saw ${name} only from ${number(bounds[0])} to ${number(bounds[1])}.`,
    ),
    ...notes.map(sentence),
  ];
}
