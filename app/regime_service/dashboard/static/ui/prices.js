// Price fields. They are text inputs, because a number input silently discards what it cannot parse.

import { h } from "./dom.js";
import { price } from "./format.js";

const NUMBER_PATTERN = /^[-+]?(\d{1,3}(,\d{3})+(\.\d*)?|\d+\.?\d*|\.\d+)$/;
// The largest ratio between the last close and a high or low that is not taken for a typing error.
const MAX_RANGE_RATIO = 1.75;

/** @returns {HTMLInputElement} */
export const createPriceInput = () =>
  /** @type {HTMLInputElement} */ (h("input", { autocomplete: "off", spellcheck: "false" }));

/**
 * Returns the number in `input`, or null if it is empty. Throws if it contains anything else.
 * @param {HTMLInputElement} input
 * @param {string} label Names the field in the error.
 */
export function parsePrice(input, label) {
  const text = input.value.trim().replace("−", "-");
  if (!text) return null;
  if (!NUMBER_PATTERN.test(text) || /^[-+]?0+,/.test(text))
    throw new Error(`The ${label} “${text}” is not a number. Type it like 1234.5.`);
  return Number(text.replaceAll(",", ""));
}

/**
 * Throws if a high or a low in `range` is too far from `lastClose` to be plausible.
 * @param {Record<string, number | null>} range
 * @param {number} lastClose
 */
export function validateRange(range, lastClose) {
  for (const [label, value] of Object.entries(range)) {
    if (value !== null && Math.max(value / lastClose, lastClose / value) > MAX_RANGE_RATIO)
      throw new Error(`The ${label} of ${price(value)} looks mistyped: the last close is ${price(lastClose)}.`);
  }
}
