// The screen that submits a job.

import { go, href } from "../lib/address.js";
import { call, get, list, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { locate } from "../lib/failures.js";
import { field, form, textArea } from "../lib/forms.js";
import { card, empty, heading, link } from "../lib/widgets.js";
import { Action } from "../lib/work.js";
import { Draft, jobText, newest } from "./draft.js";
import { guideCard, guideLabels, unsettledInputs } from "./guide.js";

const TITLE = "Train a model";
const JSON_HELP = 'This is what gets submitted. Edit it freely, for instance to add "steps" or "weights".';
/** The server's refusal of a random split names the entity in JSON's terms. */
const SPLIT_ADVICE = /choose \{kind: group, column: (.*)\} to test on new ones, or \{kind: random\}/;

export async function trainScreen({ query, signal }) {
  const top = heading(TITLE, "One run covers the whole trade-off. You pick the point afterwards.");
  const draft = await openDraft(query);
  if (!draft) {
    const upload = link(href("datasets"), "Upload data", "button primary");
    return {
      title: TITLE,
      view: () => [top, empty("No datasets yet", "A job needs data to train on.", upload)],
    };
  }
  const action = new Action();
  /** The text that was last submitted. Submitting it again sends the same key, and so makes no second job. */
  let submitted = {};

  async function submit() {
    if (submitted.text !== draft.text) submitted = { text: draft.text, key: randomKey() };
    const { job, error } = draft.read();
    if (error) throw error;
    const dataset = draft.datasetOf(job);
    const [unsettled] = dataset ? unsettledInputs(dataset, job) : [];
    if (unsettled) throw new Error(`dataset: settle how to read ${unsettled.name} first, or leave it out`);
    try {
      const { id } = await call("POST", route`jobs`, job, { headers: { "Idempotency-Key": submitted.key } });
      if (!signal.aborted) go(href("jobs", id));
    } catch (refusal) {
      refusal.message = refusal.message.replace(
        SPLIT_ADVICE,
        "choose “Those with a new $1”, or “Rows picked at random”",
      );
      throw refusal;
    }
  }

  function view() {
    // A refusal is about the text that was sent, and goes when that changes.
    const refusal = submitted.text === draft.text ? action.error : null;
    const errors = locate(refusal, guideLabels(draft.read().job));
    const editor = textArea(draft.text, (text) => (draft.text = text), {
      class: "code",
      rows: 22,
      spellcheck: "false",
      wrap: "off",
    });
    const jobCard = card(
      "Job",
      field("As JSON", editor, { help: JSON_HELP, error: errors.elsewhere?.message }),
      h("button", { class: "primary" }, "Start training"),
    );
    return [top, form(action, submit, h("div", { class: "halves" }, guideCard(draft, errors), jobCard))];
  }

  return { title: TITLE, view, query: () => ({ job: draft.text }) };
}

/** The draft that an address holds, or one for its dataset, or a copy of its job. Null if there is no data. */
async function openDraft(query) {
  const datasets = await list(route`datasets`);
  const text = query.has("from")
    ? jobText((await get(route`jobs/${query.get("from")}`)).spec)
    : query.get("job");
  if (text !== null) {
    const draft = new Draft(datasets, text);
    const { job } = draft.read();
    // An earlier reading of a dataset is not listed, but a job may still name it.
    if (job?.dataset && !draft.datasetOf(job)) {
      const earlier = await get(route`datasets/${job.dataset}`).catch(() => null);
      if (earlier) datasets.push(earlier);
    }
    return draft;
  }
  const dataset = query.has("dataset")
    ? await get(route`datasets/${query.get("dataset")}`)
    : newest(datasets);
  if (!dataset) return null;
  if (!datasets.some(({ id }) => id === dataset.id)) datasets.push(dataset);
  const draft = new Draft(datasets);
  draft.useDataset(dataset);
  return draft;
}

/** `crypto.randomUUID` would need HTTPS. */
function randomKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
