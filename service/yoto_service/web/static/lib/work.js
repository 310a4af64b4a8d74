// Work that takes time, kept as state that a view can draw.

import { redraw } from "./dom.js";

const POLL_MILLISECONDS = 2000;

/** Thrown when the user answers no to a question. The action ends without a message. */
export class Declined extends Error {}

/** Something that the user asks for. It cannot be started again while it runs. */
export class Action {
  isBusy = false;
  error = null;
  /** What the last run said of its success. */
  message = null;

  async run(work) {
    if (this.isBusy) return;
    this.clear();
    this.isBusy = true;
    try {
      this.message = await work();
    } catch (error) {
      if (!(error instanceof Declined)) this.error = error;
    }
    this.isBusy = false;
    redraw();
  }

  clear() {
    this.error = this.message = null;
  }
}

/**
 * A value that the server works out from the state, such as the predictions at the chosen λ.
 *
 * Only one load runs at a time. So an old reply cannot replace a newer one, and dragging a slider sends no
 * more calls than the server can answer.
 */
export class Query {
  #result = {};
  #isLoading = false;

  /** `{value, error, pending}` for a JSON `key`. While `load()` is pending, `value` is that of the last key. */
  get(key, load) {
    const text = JSON.stringify(key);
    if (text === this.#result.key) return { ...this.#result, pending: false };
    if (!this.#isLoading) this.#load(text, load);
    return { value: this.#result.value, pending: true };
  }

  /** Load again at the next `get`. */
  forget() {
    this.#result.key = undefined;
  }

  async #load(key, load) {
    this.#isLoading = true;
    try {
      this.#result = { key, value: await load() };
    } catch (error) {
      this.#result = { key, error };
    }
    this.#isLoading = false;
    redraw();
  }
}

export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Run `work` and draw the page every two seconds, while the tab is in sight and until `signal` aborts. */
export async function poll(signal, work) {
  for (;;) {
    await pause(POLL_MILLISECONDS);
    if (signal.aborted) return;
    if (document.hidden) continue;
    await work();
    redraw();
  }
}
