// Axes and scales in SVG, drawn at the size that they are shown at.

import { h, redraw, svg } from "./dom.js";
import { toStep } from "./format.js";

const CHARACTER_WIDTH = 6.6;

/** A chart, which remembers the size that the layout gave it. */
export class Chart {
  #size = null;
  #observer = new ResizeObserver((entries) => {
    this.#size = entries.at(-1).contentRect;
    redraw();
  });

  /**
   * An axis is `{values, title, label}`: what it must hold, its name, and how to write a tick.
   * `marks(x, y)` gives the content, from two functions that turn values into pixels.
   */
  view(name, { x, y, marks }, attributes) {
    const shown = (element) => {
      this.#observer.disconnect();
      this.#observer.observe(element);
    };
    const content = this.#size?.width > 0 && plot(this.#size, x, y, marks);
    return h(
      "div",
      { class: "chart", shown, ...attributes },
      svg("svg", { role: "img", "aria-label": name }, content),
    );
  }
}

function plot({ width, height }, across, up, marks) {
  const bottom = height - (across.title ? 42 : 24);
  const y = scale(up, bottom, 8, 50);
  const left = (up.title ? 30 : 10) + CHARACTER_WIDTH * Math.max(...y.ticks.map(([, text]) => text.length));
  const right = width - 14;
  const x = scale(across, left, right, 85);
  const text = (attributes, content) => svg("text", { "text-anchor": "middle", ...attributes }, content);
  return [
    y.ticks.map(([at, label]) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: at, y2: at }),
      text({ x: left - 8, y: at + 4, "text-anchor": "end" }, label),
    ]),
    x.ticks.map(([at, label]) => [
      svg("line", { class: "grid", x1: at, x2: at, y1: 8, y2: bottom }),
      text({ x: at, y: bottom + 17 }, label),
    ]),
    text({ class: "title", x: (left + right) / 2, y: height - 4 }, across.title),
    text({ class: "title", transform: `translate(12 ${bottom / 2}) rotate(-90)` }, up.title),
    marks(x, y),
  ];
}

export function polyline(points, kind) {
  return svg("polyline", { class: kind, points: points.join(" ") });
}

export function legend(...entries) {
  const items = entries.filter(Boolean).map(([kind, text]) => h("li", null, h("i", { class: kind }), text));
  return h("ul", { class: "legend" }, items);
}

/** A function from a value to a pixel between `start` and `end`, with `ticks` about `spacing` pixels apart. */
function scale({ values, label }, start, end, spacing) {
  const least = values.reduce((a, b) => Math.min(a, b), values[0] ?? 0);
  const most = values.reduce((a, b) => Math.max(a, b), values[0] ?? 1);
  const isFlat = most - least <= 1e-6 * Math.abs(most);
  const margin = isFlat ? Math.abs(most) / 10 || 1 : (most - least) / 25;
  const [low, high] = [least - margin, most + margin];
  const pixel = (value) =>
    start + (Math.min(Math.max(value, low), high) - low) * ((end - start) / (high - low));
  const rough = (high - low) / Math.max(Math.abs(end - start) / spacing, 4);
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= 0.75 * rough);
  const write = label ?? ((tick) => toStep(tick, step));
  pixel.ticks = [];
  for (let index = Math.ceil(low / step); index * step <= high; index++) {
    pixel.ticks.push([pixel(index * step), write(index * step || 0)]);
  }
  return pixel;
}
