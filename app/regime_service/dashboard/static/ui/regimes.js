// How a regime looks. Each has a shape and a name as well as a colour, so that colour is never the only cue.
// A name can be anything, so the look follows its place among the model's `states`, and what they are sorted `by`.

import { h } from "./dom.js";
import { capitalised, chance } from "./format.js";

/** From the safest regime to the worst. A trend's worst is its lowest. */
export const byRisk = (states, by) =>
  by === "quadrant" ? [0, 1, 3, 2].map((at) => states[at]) : by === "trend" ? states.toReversed() : states;

/** From 0 for the safest to 1 for the worst. */
export const risk = (regime, states, by) => byRisk(states, by).indexOf(regime) / (states.length - 1);

/** `calm`, `elevated` or `stress`: which of the three looks it has. */
export const lookAt = (rank) => ({ 0: "calm", 1: "stress" })[rank] ?? "elevated";
export const look = (regime, states, by) => lookAt(risk(regime, states, by));

export const regimeName = (regime) => capitalised(regime.replaceAll("_", " "));

/** A CSS colour. Several regimes between the ends run from pale to dark amber. */
export function regimeColour(regime, states, by) {
  const [middle, own] = [states.length - 2, look(regime, states, by)];
  if (own !== "elevated" || middle < 2) return `var(--${own})`;
  const darkness = (100 * (byRisk(states, by).indexOf(regime) - 1)) / (middle - 1);
  return `color-mix(in srgb, var(--elevated-dark) ${darkness}%, var(--elevated-pale))`;
}

export const marked = (regime, own, colour = `var(--${own})`) =>
  h("span.regime", h(`span.mark.${own}`, { style: { "--colour": colour } }), regimeName(regime));

/** What a regime's look depends on, of an answer or anything else that has `probabilities` and `by`. */
export const placeOf = ({ probabilities, by }) => [Object.keys(probabilities), by];

export const regimeLabel = (regime, states, by) =>
  marked(regime, look(regime, states, by), regimeColour(regime, states, by));

/** One bar, divided among the regimes. */
export function shareBar(probabilities, by) {
  const states = Object.keys(probabilities);
  const words = states.map((state) => `${regimeName(state)} ${chance(probabilities[state])}`).join(", ");
  const piece = (state) =>
    h("span", { style: { flex: probabilities[state], background: regimeColour(state, states, by) } });
  return h("span.shares", { role: "img", "aria-label": words, title: words }, states.map(piece));
}
