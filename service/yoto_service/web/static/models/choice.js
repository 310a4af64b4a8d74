// The chosen λ, and the goal or preset that chose it. It is kept in the address.

import { current, remember } from "../lib/address.js";
import { call, route } from "../lib/api.js";
import { oneAtATime, pause } from "../lib/pacing.js";

export class Choice {
  goal = null;
  preset = null;
  #model;
  #listeners = [];
  #requests = 0;
  #save;

  constructor(model, signal) {
    this.#model = model;
    this.weights = model.space.middle;
    this.#save = oneAtATime(async () => {
      if (signal.aborted || current().id !== model.name) return;
      const { weights, goal, preset } = this;
      const text = (value) => (preset ? null : value && JSON.stringify(value));
      remember({ version: model.version, preset, goal: text(goal), weights: text(goal ? null : weights) });
      await pause(150); // browsers limit how often the address may change
    });
  }

  /** What a request sends in order to get this λ. */
  get request() {
    const { weights, goal, preset } = this;
    return preset ? { preset } : goal ? { goal } : { weights };
  }

  /** Call `listener` now and after each change. */
  watch(listener) {
    this.#listeners.push(listener);
    listener();
  }

  /** Choose by `{weights}` or `{goal}`. A preset is one of those with a `name`. */
  async choose({ weights, goal = null, name = null }) {
    const request = ++this.#requests;
    const resolved = await this.#resolve({ weights, goal, name });
    // The user has chosen again while the server resolved this goal.
    if (request !== this.#requests) return;
    Object.assign(this, { weights: resolved, goal, preset: name });
    this.#save();
    for (const listener of this.#listeners) listener();
  }

  /** Take up the choice in the address or, failing that, what a request that names no λ gets. */
  async restore(query) {
    const [weights, goal] = ["weights", "goal"].map((key) => JSON.parse(query.get(key)));
    const chosen = weights || goal ? { weights, goal } : this.#preset(query.get("preset") ?? "default");
    if (chosen) await this.choose(chosen);
  }

  async #resolve({ weights, goal, name }) {
    const { space, ref } = this.#model;
    if (goal) return space.complete((await call("POST", route`models/${ref}/resolve`, { goal })).weights);
    const isPartial = space.ranges.some((range) => !Object.hasOwn(weights, range.name));
    const fallback = isPartial && name !== "default" && this.#preset("default");
    const complete = space.complete(weights, fallback ? await this.#resolve(fallback) : undefined);
    for (const { name: term, low, high } of space.ranges) {
      const weight = complete[term];
      if (typeof weight !== "number" || weight < low || weight > high) {
        throw new Error(`weights.${term} is ${weight}, outside this version's range ${low} to ${high}`);
      }
    }
    return complete;
  }

  #preset(name) {
    return this.#model.presets.find((preset) => preset.name === name);
  }
}
