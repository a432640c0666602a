// A form that asks the server a question, and shows its latest reply.

import { fill, h } from "./dom.js";
import { failure, note } from "./pieces.js";

const RETRYABLE_CODES = ["unreachable", "not_ready", "too_busy"];

export const NAME_RULES = {
  required: true,
  maxlength: 64,
  pattern: "[A-Za-z0-9][\\w.\\-]*",
  title: "Letters, digits, dots, dashes and underscores",
  autocomplete: "off",
};

export const numberInput = (value, attributes) => h("input", { type: "number", step: "any", value, ...attributes });

/** What was typed, or `null` for nothing. */
export const typed = (input) => (input.value === "" ? null : input.valueAsNumber);

/**
 * `run()` fills `element` with `render(await load())`, or else with the failure under `title`. A reply that a later
 * question has overtaken is dropped, and `outdate()` dims one that the form no longer matches.
 */
export function replyArea(title, load, render) {
  const element = h("div.stack");
  const again = h("button", { onclick: run }, "Try again");
  let turns = 0;

  function outdate() {
    element.setAttribute("aria-busy", "true");
    return ++turns;
  }

  async function run() {
    const turn = outdate();
    if (!element.firstChild) fill(element, note("Working…"));
    const draw = await load().then(
      (reply) => () => render(reply),
      (error) => () => h("div.row", { role: "alert" }, failure(title, error), RETRYABLE_CODES.includes(error.code) && again),
    );
    if (turn !== turns) return;
    fill(element, draw());
    element.removeAttribute("aria-busy");
  }

  return { element, run, outdate };
}

/** A form whose reply is dimmed as soon as a field is edited, and asked for again on submitting. */
export function questionForm(reply, ...fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    reply.run();
  };
  return h("form.question", { onsubmit, oninput: reply.outdate }, fields);
}
