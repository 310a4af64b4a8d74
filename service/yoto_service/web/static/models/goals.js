// Goals, as the API takes them and as the form holds them.
//
// The form's draft is `{direction, aim, limits, confidence}`, and each limit is `{name, side, text, each}`.

import { numberOrText } from "../lib/format.js";

export const SIDES = { max: "at most", min: "at least" };

export function draftOf({ maximize, minimize, subject_to: limits = {}, confidence = 0.9 }) {
  const rows = Object.entries(limits).flatMap(([name, limit]) =>
    Object.keys(SIDES)
      .filter((side) => limit[side] != null)
      .map((side) => ({ name, side, text: String(limit[side]), each: limit.each ?? null })),
  );
  return {
    direction: maximize ? "maximize" : "minimize",
    aim: maximize ?? minimize,
    limits: rows,
    confidence,
  };
}

/** Of two limits on the same side of one quantity, the stricter counts. */
export function goalOf({ direction, aim, limits, confidence }, evaluation) {
  const merged = new Map();
  for (const { name, side, text, each } of limits) {
    const limit = merged.get(name) ?? {};
    const bound = numberOrText(text);
    const isLooser = side === "max" ? bound > limit.max : bound < limit.min;
    merged.set(name, { ...limit, ...(!isLooser && { [side]: bound }), ...(each && { each }) });
  }
  return {
    [direction]: aim,
    subject_to: Object.fromEntries(merged),
    confidence,
    evaluation: evaluation ?? undefined,
  };
}

export function goalText(goal) {
  const { direction, aim, limits } = draftOf(goal);
  const text = [`${direction === "maximize" ? "highest" : "lowest"} ${aim}`, ...limits.map(limitText)].join(
    ", ",
  );
  return goal.evaluation ? `${text}, on ${goal.evaluation}` : text;
}

export function limitText({ name, side, text, each }) {
  return `${name} ${SIDES[side]} ${text}${each ? ` for each ${each}` : ""}`;
}

/** The limits loosened to those that a refusal offers as the closest that hold, or null if it offers none. */
export function closestLimits(limits, refusal) {
  const [, offered] = refusal.match(/The closest that holds is (.*) \(at /s) ?? [];
  if (!offered) return null;
  const offers = Array.from(
    offered.matchAll(/(?:^|, )(.+?) (?:at least ([-\d.]+))?(?: and )?(?:at most ([-\d.]+))?(?=, |$)/gs),
  );
  return limits.map((limit) => {
    const isAbout = (name) => name === limit.name || (limit.each && name.startsWith(`${limit.name}[`));
    const bounds = offers
      .filter(([, name]) => isAbout(name))
      .map(([, , min, max]) => Number({ min, max }[limit.side]));
    const loosest = (limit.side === "min" ? Math.min : Math.max)(Number(limit.text), ...bounds);
    return { ...limit, text: String(loosest) };
  });
}
