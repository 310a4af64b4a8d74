// The λ that a version was trained for, where each lies along its sliders, and what was measured there.

const SCALES = {
  linear: [(weight) => weight, (place) => place],
  log: [Math.log, Math.exp],
  logit: [(level) => Math.log(level / (1 - level)), (place) => 1 / (1 + Math.exp(-place))],
};
const FEWEST_STEPS = 24;
/** With several ranges and fewer points than this along one, neighbours are too far apart to estimate between. */
const FEWEST_TO_INTERPOLATE = 12;
/** Weights that are this close, as a share of their range, count as the same. */
const TOLERANCE = 1e-4;

class Range {
  constructor(name, term, front) {
    Object.assign(this, term, { name });
    this.measured = [...new Set(front.points.map((point) => point.weights[name]))].sort((a, b) => a - b);
  }

  /** How far along the range a weight lies, from 0 to 1. */
  share(weight) {
    const [warp] = SCALES[this.scale];
    return (warp(weight) - warp(this.low)) / (warp(this.high) - warp(this.low));
  }

  at(share) {
    const [warp, unwarp] = SCALES[this.scale];
    const weight = unwarp(warp(this.low) + share * (warp(this.high) - warp(this.low)));
    const measured = this.measured.find((each) => Math.abs(this.share(each) - share) < TOLERANCE);
    return measured ?? Math.min(Math.max(Number(weight.toPrecision(4)), this.low), this.high);
  }

  isSame(first, second) {
    return Math.abs(this.share(first) - this.share(second)) < TOLERANCE;
  }
}

/** Weights here name the ranged terms only, which keeps a preset valid when a fixed weight changes. */
export class Space {
  #isGrid;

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
    this.middle = this.weights((range) => range.middle);
    this.#isGrid =
      this.ranges.reduce((size, range) => size * range.measured.length, 1) === front.points.length;
  }

  weights(weightOf) {
    return Object.fromEntries(this.ranges.map((range) => [range.name, weightOf(range)]));
  }

  /** The weights at which a range's slider stops. With several sliders on a grid, all of them were measured. */
  stops(range) {
    if (this.#isGrid && this.ranges.length > 1) return range.measured;
    const gaps = this.#isGrid ? Math.max(range.measured.length - 1, 1) : FEWEST_STEPS;
    const steps = gaps * Math.ceil(FEWEST_STEPS / gaps);
    return Array.from({ length: steps + 1 }, (_, step) => range.at(step / steps));
  }

  /** Fill in the terms that `given` leaves out, and undo a common factor, as the server does. */
  complete(given, defaults = this.middle) {
    const isGiven = ({ name }) => Object.hasOwn(given, name);
    const othersRest = this.takesTurns && this.ranges.some(isGiven);
    const scaled = Object.keys(this.fixed).find((name) => given[name] > 0 && this.fixed[name] > 0);
    const factor = scaled ? this.fixed[scaled] / given[scaled] : 1;
    return this.weights((range) => {
      if (isGiven(range)) return given[range.name] * factor;
      return othersRest ? 0 : defaults[range.name];
    });
  }

  /** The first weight that the version cannot serve, as `{term, message}`. */
  fault(weights) {
    for (const { name, low, high } of this.ranges) {
      const weight = weights[name];
      if (typeof weight !== "number" || weight < low * (1 - 1e-7) || weight > high * (1 + 1e-7)) {
        return { term: name, message: `The weight of ${name} must be a number from ${low} to ${high}.` };
      }
    }
    return null;
  }

  /** Two λ that lie far apart. */
  get ends() {
    if (this.takesTurns) return [0, -1].map((index) => this.complete({ [this.ranges.at(index).name]: 1 }));
    return [this.weights((range) => range.low), this.weights((range) => range.high)];
  }

  /** The point of a front that is closest to some weights. */
  nearest({ points }, weights) {
    const distances = points.map((point) =>
      Math.hypot(
        ...this.ranges.map(
          (range) => range.share(point.weights[range.name]) - range.share(weights[range.name]),
        ),
      ),
    );
    return points[distances.indexOf(Math.min(...distances))];
  }

  /** The points of a front that differ from some weights in one range at most, in the order of that range. */
  line({ points }, weights, along) {
    const others = this.ranges.filter((range) => range !== along);
    return points
      .filter((point) =>
        others.every((range) => range.isSame(point.weights[range.name], weights[range.name])),
      )
      .sort((a, b) => a.weights[along.name] - b.weights[along.name]);
  }

  /** What some weights achieve: a measured point, one that `isEstimated` between close neighbours, or null. */
  pointAt(front, weights) {
    const nearest = this.nearest(front, weights);
    if (this.ranges.every((range) => range.isSame(nearest.weights[range.name], weights[range.name])))
      return nearest;
    for (const range of this.takesTurns ? [] : this.ranges) {
      const line = this.line(front, weights, range);
      const index = line.findIndex((point) => point.weights[range.name] > weights[range.name]);
      if (index < 1 || (this.ranges.length > 1 && line.length < FEWEST_TO_INTERPOLATE)) continue;
      const [start, end] = [line[index - 1], line[index]];
      const [from, to] = [start.weights[range.name], end.weights[range.name]];
      return { ...between(start, end, (weights[range.name] - from) / (to - from)), isEstimated: true };
    }
    return null;
  }
}

/** Mix every number that two records both have, `share` of the way from the first to the second. */
function between(first, second, share) {
  if (typeof first === "number") return first + share * (second - first);
  if (first === null || typeof first !== "object") return null;
  const shared = Object.keys(first).filter((key) => second?.[key] != null);
  return Object.fromEntries(shared.map((key) => [key, between(first[key], second[key], share)]));
}
