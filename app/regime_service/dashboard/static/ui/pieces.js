// The few shapes that every page is made of.

import { fill, h, prose } from "./dom.js";

export const note = (...words) => h("p.note", words);

export function card(title, subtitle, ...body) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), subtitle && note(subtitle)), body);
}

/** `tone` is `plain`, `caution` or `alarm`. */
export function notice(tone, title, ...body) {
  return h(`div.notice.${tone}`, h("strong", title), h("div", body));
}

export const failure = (title, error) => notice("caution", title, prose(error.message));

/** Messages from the server, or nothing if there are none. */
export const reasons = (messages) =>
  messages.length > 0 && h("ul.reasons", messages.map((message) => h("li", prose(message))));

export const findings = (sentences) => h("ul.findings", sentences.map((sentence) => h("li", sentence)));

/** One of a row of headline figures. */
export const tile = (title, figure, ...remarks) =>
  h("div.figure", h("h2", title), figure, remarks.filter(Boolean).map((remark) => note(remark)));

/** A heading is a title, or `[title, unit]`. The first cell of each row heads it. Figures are set to the right. */
export function table(label, headings, rows, style = "figures") {
  const heading = (given) => {
    const [title, unit] = [given].flat();
    return title ? h("th", { scope: "col" }, title, unit && h("small", unit)) : h("td");
  };
  // Where a phone has no room for the headings, each cell shows its own.
  const titles = headings.slice(1).map((given) => [given].flat().map((one) => one.textContent ?? one).join("\n"));
  const cell = (content, at) =>
    content instanceof HTMLTableCellElement ? content : h("td", { "data-title": titles[at] }, content);
  const row = ([name, ...cells]) => h("tr", h("th", { scope: "row" }, name), cells.map(cell));
  const whole = h(`table.${style}`, h("thead", h("tr", headings.map(heading))), h("tbody", rows.map(row)));
  return h("div.scroller", { tabindex: 0, role: "group", "aria-label": label, "data-key": label }, whole);
}

/** A figure with a remark beneath it. */
export const annotated = (figure, remark) => [figure, remark && h("small", remark)];

/** An estimate above its interval, each figure as `shown` writes it. */
export const estimated = (one, shown) =>
  one && annotated(shown(one.estimate), `${shown(one.low)} to ${shown(one.high)}`);

export function facts(pairs) {
  return h("dl.facts", pairs.filter(Boolean).map(([term, value]) => h("div", h("dt", term), h("dd", value))));
}

/** Buttons of which one is pressed. `options` are `[value, text]` pairs. */
export function choice(label, options, chosen, choose) {
  const button = ([value, text]) => {
    const attributes = { type: "button", "aria-pressed": String(value === chosen), "data-key": `${label} ${value}` };
    return h("button", { ...attributes, onclick: () => choose(value) }, text);
  };
  return h("div.choice", { role: "group", "aria-label": label }, options.map(button));
}

/** Parts of a form, of which only the `chosen` is shown and checked. `panes` are `[value, text, content]`. */
export function tabs(label, panes, first, onShow = () => {}) {
  const [buttons, sets] = [h("div"), panes.map(([, , content]) => h("fieldset", content))];
  const made = { element: h("div.stack", buttons, sets) };
  function show(wanted) {
    made.chosen = wanted;
    fill(buttons, choice(label, panes, wanted, show));
    sets.forEach((set, at) => (set.hidden = set.disabled = panes[at][0] !== wanted));
    onShow(wanted);
  }
  show(first);
  return made;
}

export function field(label, control, hint) {
  return h("div.field", h("label", h("span", label), control), hint && h("small", hint));
}

/** `options` are `[value, text]` pairs. */
export function select(attributes, options, chosen) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", attributes, options.map(option));
}

export function modelSearch(value, onSearch) {
  const [label, oninput] = ["Find a model", ({ target }) => onSearch(target.value)];
  return h("input", { type: "search", placeholder: label, "aria-label": label, value, oninput });
}

export const modelLink = (name) =>
  h("a", { href: `#/models/${name}`, title: name, "data-key": `model ${name}` }, name);

const STATUSES = {
  ok: "Current",
  degraded: "Input left out",
  behind: "Update pending",
  stale: "Stale",
  historical: "Historical",
  unconfirmed: "Unconfirmed",
  fitting: "Fitting",
  held: "Pending approval",
  failed: "Failed",
  corrupt: "Corrupt",
};

export const statusName = (status) => STATUSES[status] ?? status;
export const badge = (status, text = statusName(status)) => h(`span.badge.${status}`, text);
