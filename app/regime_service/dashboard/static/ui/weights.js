// Fields for weights in percent: they keep their values across reloads, and detect weights typed as fractions.

import { h } from "./dom.js";
import { number } from "./format.js";
import { notice } from "./pieces.js";
import { remembered } from "./remembering.js";

// Weights whose gross exposure is at most this many percent in every regime were probably meant as fractions.
const MAX_FRACTION_EXPOSURE = 3;

/** @type {Record<string, string>} */
const savedValues = remembered("fields");

/**
 * Restores the value that was last typed under `key`, and saves each later one. Returns `control`.
 * @template {HTMLInputElement | HTMLSelectElement} T
 * @param {T} control
 * @param {string[]} key
 */
export function persistValue(control, ...key) {
  const name = JSON.stringify(key);
  control.value = savedValues[name] ?? control.value;
  control.addEventListener("input", () => {
    savedValues[name] = control.value;
  });
  return control;
}

/**
 * Returns a check that yields a notice if weights look like fractions, and otherwise null. The notice offers to scale
 * them by 100 or to accept them as typed, and then calls `submit`.
 * @param {() => void} submit
 * @returns {(allocations: HTMLInputElement[][]) => Element | null} Each allocation is the weights held at one time.
 */
export function createFractionCheck(submit) {
  let acceptedValues = "";
  return (allocations) => {
    const inputs = allocations.flat();
    const values = inputs.map(({ value }) => value).join();
    const exposure = Math.max(
      ...allocations.map((weights) => weights.reduce((sum, { value }) => sum + Math.abs(Number(value)), 0)),
    );
    if (exposure === 0 || exposure > MAX_FRACTION_EXPOSURE || values === acceptedValues) return null;

    function scaleToPercent() {
      for (const input of inputs.filter(({ value }) => value !== "")) {
        input.value = String(Number((100 * Number(input.value)).toPrecision(12)));
        input.dispatchEvent(new Event("input"));
      }
      submit();
    }

    function acceptValues() {
      acceptedValues = values;
      submit();
    }

    return notice(
      "caution",
      "These weights look like fractions",
      `Weights are in percent, so as typed they invest at most ${number(exposure, 1)}% of your capital.`,
      h(
        "div.row",
        h("button", { onclick: scaleToPercent }, "Multiply them by 100"),
        h("button", { onclick: acceptValues }, "Use them as typed"),
      ),
    );
  };
}
