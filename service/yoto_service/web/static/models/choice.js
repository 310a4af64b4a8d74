// The state of a model's screen: what the user has entered to choose a λ, and the point that follows from it.
//
// The sliders, the goal form, the figures, the address, the copied call and every action are drawn from here.
// While what is entered names no λ that the version can serve, there is no point, and actions refuse.

import { jsonIn } from "../lib/address.js";
import { call, route } from "../lib/api.js";
import { numberOrText, withoutUnset } from "../lib/format.js";
import { Query } from "../lib/work.js";
import { draftOf, goalOf } from "./goals.js";
import { quantitiesOf, usualAxes } from "./quantities.js";

export class Choice {
  /** Which of the three entries below chooses λ: "weights", "goal" or "preset". */
  by = "weights";
  #typed;
  #draft;
  #presetName = null;
  /** The evaluation whose rows the figures and the goal rest on; null for the version's own. */
  #evaluation = null;

  #model;
  #resolution = new Query();
  #lastWeights;
  #quantities = new WeakMap();

  /** Take up the choice in an address or, failing that, what a request that names no λ gets. */
  constructor(model, query) {
    this.#model = model;
    this.#lastWeights = model.space.middle;
    this.#evaluation = query.get("evaluation");
    this.#draft = { ...this.#usualAim(), limits: [this.usualLimit()], confidence: 0.9 };
    const [weights, goal] = [jsonIn(query, "weights"), jsonIn(query, "goal")];
    // A term that the address lacks, perhaps because it is another version's, is left for the user to fill in.
    this.#typed = model.space.weights(({ name, middle }) => String(weights ? (weights[name] ?? "") : middle));
    if (goal) this.#useGoal(goal);
    else if (query.has("preset")) this.usePreset(query.get("preset"));
    else if (!weights && model.preset("default")) this.usePreset("default");
  }

  /** The chosen preset, if it exists. */
  get preset() {
    return this.by === "preset" ? this.#model.preset(this.#presetName) : undefined;
  }

  /** What the goal form shows. */
  get draft() {
    return this.preset?.goal ? draftOf(this.preset.goal) : this.#draft;
  }

  get evaluation() {
    return this.preset?.goal ? this.preset.goal.evaluation : this.#evaluation;
  }

  /** The goal that chooses λ, directly or as a preset, or null. */
  get goal() {
    if (this.by === "goal") return goalOf(this.#draft, this.#evaluation);
    return this.preset?.goal ? withoutUnset(this.preset.goal) : null;
  }

  /** What a request sends in order to get this λ. */
  get request() {
    if (this.by === "preset") return { preset: this.#presetName };
    if (this.by === "goal") return { goal: this.goal };
    return { weights: this.#model.space.weights(({ name }) => numberOrText(this.#typed[name])) };
  }

  /** The same, as the query of an address. */
  get query() {
    const { preset, goal, weights } = this.request;
    const evaluation = this.goal ? null : this.#evaluation;
    return { preset, goal: JSON.stringify(goal), weights: JSON.stringify(weights), evaluation };
  }

  /** The front that the figures are read from. */
  get front() {
    return this.#model.frontOn(this.evaluation).value ?? this.#model.front;
  }

  get quantities() {
    const { front } = this;
    if (!this.#quantities.has(front)) this.#quantities.set(front, quantitiesOf(this.#model, front));
    return this.#quantities.get(front);
  }

  /**
   * `{weights, notes}`, or `{problem}` with the reason that there is no point and the `term` that is to blame.
   * While the server is still being asked it is `{pending}`, with the `weights` that were last on show.
   */
  get point() {
    const front = this.#model.frontOn(this.evaluation);
    if (front.error) return { problem: front.error };
    const point = this.#resolve();
    if (point.pending || (front.pending && point.weights))
      return { pending: true, weights: this.#lastWeights };
    this.#lastWeights = point.weights;
    return point;
  }

  /** The weights, for an action. It refuses unless they are those of what is on screen. */
  require() {
    const { weights, problem, pending } = this.point;
    if (pending) throw new Error("The point is still being found. Try again when it is shown.");
    if (problem) throw new Error("No point is chosen. Put the weights or the goal right first.");
    return weights;
  }

  /** What the box beside a slider shows. */
  textOf(term) {
    if (this.by === "weights") return this.#typed[term];
    const weight = this.point.weights?.[term];
    return weight === undefined ? "" : String(Number(weight.toPrecision(6)));
  }

  /** Choose by weights, given as numbers or as typed text. Terms that are left out stay as they are shown. */
  useWeights(changes) {
    const shown = this.by === "weights" ? this.#typed : (this.point.weights ?? this.#typed);
    this.#leavePreset();
    this.#typed = this.#model.space.weights(({ name }) => String({ ...shown, ...changes }[name]));
    this.by = "weights";
  }

  /** Choose by the goal in the form, after `edit(draft)` has changed it. */
  editGoal(edit) {
    this.#leavePreset();
    edit?.(this.#draft);
    this.by = "goal";
    // The same goal again is a request to try again, after a failure of the network.
    if (!edit) this.#resolution.forget();
  }

  usePreset(name) {
    [this.by, this.#presetName] = ["preset", name];
  }

  /** Stay at the chosen preset's goal or weights, but no longer under its name. */
  detach() {
    if (this.goal) this.editGoal(() => {});
    else this.useWeights({});
  }

  useEvaluation(name) {
    if (this.goal) this.detach();
    this.#evaluation = name;
  }

  /** A limit with no number yet, on the quantity that is usually limited. */
  usualLimit() {
    const [{ name, isMoreBetter }] = this.#usualAxes();
    return { name, side: isMoreBetter ? "min" : "max", text: "", each: null };
  }

  #usualAim() {
    const [limited, other] = this.#usualAxes();
    const { name, isMoreBetter } = other.kind === "weight" ? limited : other;
    return { direction: isMoreBetter ? "maximize" : "minimize", aim: name };
  }

  #usualAxes() {
    return usualAxes(this.quantities, this.front, this.#model.space);
  }

  #useGoal(goal) {
    [this.by, this.#draft, this.#evaluation] = ["goal", draftOf(goal), goal.evaluation ?? null];
  }

  #leavePreset() {
    [this.#draft, this.#evaluation] = [this.draft, this.evaluation];
  }

  #resolve() {
    if (this.by === "weights") return this.#checked(this.request.weights);
    if (this.by === "goal") {
      const unfinished = this.#draft.limits.find(({ text }) => typeof numberOrText(text) !== "number");
      if (unfinished)
        return { problem: new Error(`Give the limit on ${unfinished.name} a number, or remove it.`) };
      return this.#met(this.goal);
    }
    if (this.preset) return this.#pointOf(this.preset);
    return { problem: new Error(`The preset ${this.#presetName} does not exist. It may have been deleted.`) };
  }

  #pointOf({ name, goal, weights, followed }) {
    const { space, version, info } = this.#model;
    if (followed?.version === version) {
      return {
        weights: space.complete(followed.weights),
        notes: ["Recent outcomes have moved this preset here."],
      };
    }
    if (goal) return this.#met(goal);
    const unknown = Object.keys(weights).find((term) => !Object.hasOwn(info.terms, term));
    if (unknown)
      return {
        problem: new Error(`The preset ${name} has a weight for ${unknown}, which this version lacks.`),
      };
    const isPartial = space.ranges.some((range) => !Object.hasOwn(weights, range.name));
    const fallback = isPartial && name !== "default" && this.#model.preset("default");
    const defaults = fallback ? this.#pointOf(fallback) : { weights: space.middle };
    return defaults.weights ? this.#checked(space.complete(weights, defaults.weights)) : defaults;
  }

  #met(goal) {
    const { ref, space, evaluations } = this.#model;
    const resolve = () => call("POST", route`models/${ref}/resolve`, { goal });
    const { value, error, pending } = this.#resolution.get([goal, evaluations], resolve);
    if (pending) return { pending };
    return error ? { problem: error } : { weights: space.complete(value.weights), notes: value.notes };
  }

  #checked(weights) {
    const fault = this.#model.space.fault(weights);
    return fault ? { problem: new Error(fault.message), term: fault.term } : { weights, notes: [] };
  }
}
