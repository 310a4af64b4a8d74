// The λ that a version was trained for, and where each lies along its sliders.

const SCALES = {
  linear: [(weight) => weight, (place) => place],
  log: [Math.log, Math.exp],
  logit: [(level) => Math.log(level / (1 - level)), (place) => 1 / (1 + Math.exp(-place))],
};
const FEWEST_STEPS = 24;

class Range {
  constructor(name, term, front) {
    Object.assign(this, term, { name });
    this.measured = [...new Set(front.points.map((point) => point.weights[name]))];
    const gaps = Math.max(this.measured.length - 1, 1);
    /** A slider with this many steps stops at every measured weight of a grid. */
    this.steps = gaps * Math.ceil(FEWEST_STEPS / gaps);
  }

  /** How far along the range a weight lies, from 0 to 1. */
  share(weight) {
    const [warp] = SCALES[this.scale];
    return (warp(weight) - warp(this.low)) / (warp(this.high) - warp(this.low));
  }

  at(share) {
    const [warp, unwarp] = SCALES[this.scale];
    const weight = unwarp(warp(this.low) + share * (warp(this.high) - warp(this.low)));
    const measured = this.measured.find((each) => Math.abs(this.share(each) - share) < 1e-4);
    return measured ?? Math.min(Math.max(Number(weight.toPrecision(4)), this.low), this.high);
  }
}

/** Weights here name the ranged terms only, which keeps a preset valid when a fixed weight changes. */
export class Space {
  constructor({ terms, sampling }, front) {
    const entries = Object.entries(terms);
    this.ranges = entries
      .filter(([, term]) => term.scale)
      .map(([name, term]) => new Range(name, term, front));
    this.fixed = Object.fromEntries(
      entries.filter(([, term]) => !term.scale).map(([name, term]) => [name, term.low]),
    );
    /** One term has weight 1, and the others 0. */
    this.takesTurns = sampling === "one_hot";
    this.points = front.points;
    this.middle = this.weights((range) => range.middle);
  }

  weights(weightOf) {
    return Object.fromEntries(this.ranges.map((range) => [range.name, weightOf(range)]));
  }

  /** Fill in the terms that `given` leaves out, as the server does. */
  complete(given, defaults = this.middle) {
    const isGiven = ({ name }) => Object.hasOwn(given, name);
    const othersRest = this.takesTurns && this.ranges.some(isGiven);
    return this.weights((range) =>
      isGiven(range) ? given[range.name] : othersRest ? 0 : defaults[range.name],
    );
  }

  /** The measured point that is closest to some weights. */
  nearest(weights) {
    const distance = (point) =>
      Math.hypot(
        ...this.ranges.map(
          (range) => range.share(point.weights[range.name]) - range.share(weights[range.name]),
        ),
      );
    return this.points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
  }

  /** Two λ that lie far apart. */
  get ends() {
    if (this.takesTurns) return [0, -1].map((index) => this.complete({ [this.ranges.at(index).name]: 1 }));
    return [this.weights((range) => range.low), this.weights((range) => range.high)];
  }
}
