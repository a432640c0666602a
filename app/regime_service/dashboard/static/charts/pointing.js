// The mouse, a finger or the arrow keys over a chart. Places are shares of the chart's width or height.

import { h } from "../ui/dom.js";
import { clamp } from "./viewport.js";

const LEAST_DRAG_PX = 8;

function placesIn(element, { clientX, clientY }) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map((place) => clamp(place, 0, 0.999999));
}

/** Calls `onPoint(across, down)` for a mouse or a finger, and `onPoint()` when the mouse leaves. */
export function followPointer(element, onPoint) {
  for (const type of ["pointerdown", "pointermove"])
    element.addEventListener(type, (event) => onPoint(...placesIn(element, event)));
  element.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && onPoint());
}

/** Calls `onRange(from, to)` after a drag across an element, and `onPick(place)` after a click. */
export function followDrags(element, onRange, onPick) {
  const brush = element.appendChild(h("div.brush", { hidden: true }));
  let anchor = null;

  function rangeTo(event) {
    const [place] = placesIn(element, event);
    const isDrag = anchor != null && Math.abs(place - anchor) * element.clientWidth >= LEAST_DRAG_PX;
    return isDrag && [Math.min(anchor, place), Math.max(anchor, place)];
  }

  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    [anchor] = placesIn(element, event);
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", (event) => {
    const range = rangeTo(event);
    brush.hidden = !range;
    if (range) Object.assign(brush.style, { left: `${100 * range[0]}%`, right: `${100 * (1 - range[1])}%` });
  });
  element.addEventListener("pointerup", (event) => {
    const range = rangeTo(event);
    if (range) onRange(...range);
    else if (anchor != null) onPick(anchor);
  });
  element.addEventListener("lostpointercapture", () => ([anchor, brush.hidden] = [null, true]));
}

/** Calls `onStep(across, down)` for each arrow key. Shift makes the step ten times as long. */
export function followArrows(element, onStep) {
  element.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    onStep(...step.map((size) => size * (event.shiftKey ? 10 : 1)));
  });
}

/** Shows a needle or a spot at a place, or hides it for `null`. */
export function pointAt(marker, across, down) {
  marker.hidden = across == null;
  Object.assign(marker.style, { left: `${100 * across}%`, top: `${100 * (down ?? 0)}%` });
}
