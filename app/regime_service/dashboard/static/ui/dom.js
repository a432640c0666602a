// Builds elements. Strings always become text nodes, so no name or message can become markup.

import { day } from "./format.js";

const [SVG, DRAWN] = ["http://www.w3.org/2000/svg", ["svg", "path"]];

/** `h("p.note", { title: "…" }, "text", node)`. The attributes are optional; `null` and `false` are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = DRAWN.includes(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(rest));
  return element;
}

const present = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

/** Replaces an element's children. Focus, and an open `details`, carry over to the child with the same `data-key`. */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.key;
  const opened = [...element.querySelectorAll("details[open][data-key]")].map((details) => details.dataset.key);
  const find = (key) => element.querySelector(`[data-key="${CSS.escape(key)}"]`);
  element.replaceChildren(...present(children));
  opened.forEach((key) => find(key)?.setAttribute("open", ""));
  if (focused) find(focused)?.focus({ preventScroll: true });
  return element;
}

/** A part of a page that `show` draws again only when what it is given has changed. */
export function part(element, render) {
  let drawn;
  const show = (...values) => {
    const stamp = JSON.stringify(values);
    if (stamp !== drawn) fill(element, render(...values));
    drawn = stamp;
  };
  return { element, show };
}

const DATE = /(?<= )\d{4}-(0[1-9]|1[0-2])-[0-3]\d\b/g;

/** A message, with its `quoted` names set as code and its ISO dates formatted. */
export function prose(message) {
  const pieces = message.split("`");
  return pieces.map((piece, position) => (position % 2 ? h("code", piece) : piece.replace(DATE, day)));
}
