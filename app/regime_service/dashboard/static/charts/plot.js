// Lines and areas as SVG. The browser stretches and colours them, so a new width or theme needs no new drawing.
// A point is `[across, up]`, as places on two axes.

import { h } from "../ui/dom.js";

const SIDE = 10_000;

function outline(points) {
  const isDrawn = (point) => Number.isFinite(point?.[1]);
  const text = ([across, up]) => `${Math.round(SIDE * across)} ${Math.round(SIDE * (1 - up))}`;
  return points.map((point, at) => isDrawn(point) ? (isDrawn(points[at - 1]) ? "L" : "M") + text(point) : "").join("");
}

/** It breaks at a point whose height is NaN. */
export const line = (points, stroke, width = 1.25) =>
  h("path.line", { d: outline(points), style: { stroke, "stroke-width": width } });

export const dots = (points, stroke) =>
  h("path.dots", { d: points.map((point) => `${outline([point])}h0`).join(""), style: { stroke } });

export const area = (top, bottom, fill) => h("path", { d: outline([...top, ...bottom.toReversed()]), style: { fill } });

export const faded = (colour, opacity) => `color-mix(in srgb, ${colour} ${100 * opacity}%, transparent)`;

/** Points that keep each height from its own edge to the next, so there is one more edge than there are heights. */
export const steps = (edges, heights) => heights.flatMap((up, at) => [[edges[at], up], [edges[at + 1], up]]);

/** Each of `layers` is `{ colour, shares }`, and lies on the one before. */
export function stacked(edges, layers) {
  let tops = edges.slice(1).fill(0);
  return layers.map(({ colour, shares }) => {
    const bottom = steps(edges, tops);
    tops = tops.map((top, at) => top + shares[at]);
    return area(steps(edges, tops), bottom, colour);
  });
}

export const ticksBelow = (ticks) =>
  h("div.ticks", ticks.map(([at, text]) => at < 0.97 && h("span", { style: { left: `${100 * at}%` } }, text)));

/** `below` and `left` are ticks. `label` stands for the picture, and `title` is written above it. */
export function plot({ label, title, below, left }, ...shapes) {
  const rule = ([at, text]) => h("div.rule", { style: { bottom: `${100 * at}%` } }, h("span", text));
  return h(
    "div.plot",
    { role: "img", "aria-label": label ?? title },
    title && h("span.title", title),
    left.map(rule),
    h("svg", { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none" }, shapes),
    below && ticksBelow(below),
  );
}
