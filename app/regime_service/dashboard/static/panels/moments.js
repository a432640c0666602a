// The mean and the variance of every feature in each regime.

import { h } from "../ui/dom.js";
import { barName, inUnits, move, percent } from "../ui/format.js";
import { annotated, card, note, table } from "../ui/pieces.js";
import { regimeLabel } from "../ui/regimes.js";
import { getFeatureUnit } from "../ui/units.js";
import { featureName } from "../ui/words.js";

/**
 * @typedef {object} StateSummary
 * @property {string} name
 * @property {Record<string, number>} mean
 * @property {Record<string, number>} variance
 * @property {number | null} annual_return
 * @property {number | null} annual_volatility
 */

/**
 * Builds the panel from the response of `GET …/states`.
 * @param {{ states: StateSummary[], periods_per_year: number }} response
 * @param {string} by The regime criterion.
 * @param {import("../ui/units.js").Inputs} inputs The answer's `inputs`.
 */
export function buildMomentsPanel({ states, periods_per_year: periodsPerYear }, by, inputs) {
  const bar = barName(periodsPerYear);
  const stateNames = states.map(({ name }) => name);
  const hasReturn = states[0].annual_return !== null;

  /** @type {(feature: string) => (value: number, isSigned?: boolean) => string} */
  const getFormatter = (feature) =>
    getFeatureUnit(feature, inputs, by) === "log return" ? (value, isSigned) => percent(value, 3, isSigned) : inUnits;

  /** @type {(state: StateSummary, feature: string) => unknown} */
  const formatMean = (state, feature) =>
    annotated(
      getFormatter(feature)(state.mean[feature], true),
      hasReturn && feature === "return" && `${move(state.annual_return, by, 1, true)} a year`,
    );

  /** @type {(state: StateSummary, feature: string) => unknown} */
  const formatVariance = (state, feature) => [
    annotated(inUnits(state.variance[feature]), `s.d. ${getFormatter(feature)(Math.sqrt(state.variance[feature]))}`),
    hasReturn && feature === "return" && h("small", `${move(state.annual_volatility, by)} a year`),
  ];

  /** @type {(title: string, formatCell: typeof formatMean) => Element} */
  const buildTable = (title, formatCell) =>
    table(
      title,
      [[title, `per ${bar}`], ...stateNames.map((name) => regimeLabel(name, stateNames, by))],
      Object.keys(states[0].mean).map((feature) => [
        annotated(
          by === "level" && feature === "return" ? "Change" : featureName(feature),
          getFeatureUnit(feature, inputs, by),
        ),
        ...states.map((state) => formatCell(state, feature)),
      ]),
    );

  return card(
    "Means and variances",
    `Of each feature, on the ${bar}s that belonged to each regime in training.`,
    h("div.halves", buildTable("Mean", formatMean), buildTable("Variance", formatVariance)),
    note(
      "“s.d.” is the standard deviation, the square root of the variance.",
      hasReturn &&
        ` These means cannot be traded: a ${bar}’s own move helps to decide its regime. For what followed each regime,
          see “The regimes”.`,
    ),
  );
}
