// One version of a model, with what the model as a whole is like now: its versions, aliases and presets.

import { find, get, list, route } from "../lib/api.js";
import { Query } from "../lib/work.js";
import { Space } from "./space.js";

export class Model {
  /** Rises whenever the versions, aliases and presets have been read again. */
  revision = 0;
  #evaluated = new Query();

  /** Without a `version`, the live one, or else the latest. */
  static async load(name, version) {
    const model = new Model();
    model.name = name;
    await model.refresh();
    model.info = await get(route`models/${name}@${version ?? model.live ?? "latest"}`);
    model.version = model.info.version;
    // Every call names the version, so that a promotion elsewhere cannot mix two of them on one screen.
    model.ref = `${name}@${model.version}`;
    [model.front, model.dataset] = await Promise.all([
      get(route`models/${model.ref}/front`),
      model.info.spec && find(route`datasets/${model.info.spec.dataset}`).catch(() => null),
    ]);
    model.space = new Space(model.info, model.front);
    return model;
  }

  /** The number of the live version, if there is one. */
  get live() {
    return this.aliases.find((alias) => alias.name === "live")?.version;
  }

  get isLive() {
    return this.live === this.version;
  }

  /** The names of this version's evaluations, each with the key of its file. */
  get evaluations() {
    return this.versions.find((each) => each.version === this.version)?.evaluations ?? {};
  }

  preset(name) {
    return this.presets.find((preset) => preset.name === name);
  }

  /** The front of an evaluation, or the version's own for null, as `Query.get` gives it. */
  frontOn(evaluation) {
    if (!evaluation) return { value: this.front };
    const path = route`models/${this.ref}/front?evaluation=${evaluation}`;
    return this.#evaluated.get([evaluation, this.evaluations], () => get(path));
  }

  async refresh() {
    const parts = ["versions", "aliases", "presets"].map((part) => list(route`models/${this.name}/${part}`));
    [this.versions, this.aliases, this.presets] = await Promise.all(parts);
    this.revision++;
  }

  /** Make a change that says what it expects to replace, and then read the model again. */
  async change(makeChange) {
    try {
      return await makeChange();
    } catch (error) {
      if (error.status !== 409 || !error.message.startsWith("expect:")) throw error;
      const [when = ""] = error.message.match(/ It was last changed .*\.(?= Look)/) ?? [];
      throw new Error(
        `Nothing was done, because someone else changed this first.${when} The page now shows their change.`,
      );
    } finally {
      await this.refresh();
    }
  }
}
