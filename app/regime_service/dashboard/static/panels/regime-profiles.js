// What distinguishes the regimes of a panel, which has no return or volatility.

import { h } from "../ui/dom.js";
import { barName, day, inUnits, number, percent } from "../ui/format.js";
import { annotated, card, note, table } from "../ui/pieces.js";
import { regimeLabel } from "../ui/regimes.js";
import { getFeatureUnit } from "../ui/units.js";
import { featureName } from "../ui/words.js";

const MAX_SERIES = 12;

/**
 * @typedef {object} StateSummary
 * @property {string} name
 * @property {number} occupancy
 * @property {Record<string, number>} mean
 * @property {Record<string, number>} variance
 * @property {Record<string, number>} distinguishing_features
 */

/**
 * Returns each state's mean of `series`, in standard deviations from the mean over all states.
 * @param {StateSummary[]} states
 * @param {string} series
 */
function computeStandardScores(states, series) {
  /** @type {(getValue: (state: StateSummary) => number) => number} */
  const average = (getValue) => states.reduce((sum, state) => sum + state.occupancy * getValue(state), 0);
  const mean = average((state) => state.mean[series]);
  const variance = average((state) => state.variance[series] + (state.mean[series] - mean) ** 2);
  return states.map((state) => (state.mean[series] - mean) / Math.sqrt(variance));
}

/**
 * Builds the table of means from the responses of `GET …/states` and `GET …/transitions`.
 * @param {{ states: StateSummary[], periods_per_year: number, trained_from: string, trained_through: string }} response
 * @param {{ states: string[], expected_duration: Record<string, number | null> }} transitions
 * @param {string} by The regime criterion.
 * @param {import("../ui/units.js").Inputs} inputs The answer's `inputs`.
 */
export function buildProfilesPanel(response, transitions, by, inputs) {
  const { states } = response;
  const bar = barName(response.periods_per_year);
  /** @type {(series: string) => number} */
  const getSeparation = (series) => Math.max(...states.map((state) => state.distinguishing_features[series] ?? 0));
  const allSeries = Object.keys(states[0].mean).toSorted((a, b) => getSeparation(b) - getSeparation(a));
  // The API scores only the few most distinctive series of each regime, so the others have no order.
  const isWide = allSeries.length > MAX_SERIES;
  const shownSeries = isWide ? allSeries.filter(getSeparation).slice(0, MAX_SERIES) : allSeries;

  /** @param {string} series */
  function buildRow(series) {
    const unit = getFeatureUnit(series, inputs, by);
    /** @type {(value: number, isSigned?: boolean) => string} */
    const format = unit?.includes("return") ? (value, isSigned) => percent(value, 2, isSigned) : inUnits;
    const cells = computeStandardScores(states, series).map((score, index) =>
      h(
        score < 0 ? "td.heat.hedge" : "td.heat",
        { style: { "--heat": Math.min(1.5 * Math.abs(score), 1.5) } },
        format(states[index].mean[series], true),
        h("small", `±\u00a0${format(Math.sqrt(states[index].variance[series]))}`),
      ),
    );
    return [annotated(featureName(series), unit), ...cells];
  }

  const rows = [
    ["Share of the time", ...states.map((state) => percent(state.occupancy, 0))],
    [`Mean duration, in ${bar}s`, ...states.map(({ name }) => number(transitions.expected_duration[name], 1))],
    ...shownSeries.map(buildRow),
  ];
  const headings = [`Mean per ${bar}`, ...states.map(({ name }) => regimeLabel(name, transitions.states, by))];
  return card(
    "The regimes",
    `As they were in training, from ${day(response.trained_from)} to ${day(response.trained_through)}.`,
    table("Means by regime", headings, rows, "matrix.transitions.profiles"),
    note(
      "Each mean has ± one standard deviation. Amber is below the series’ overall mean and slate above it, stronger when further. ",
      isWide
        ? `These are the ${shownSeries.length} of ${allSeries.length} series that best separate the regimes.`
        : "The series that best separate the regimes come first.",
    ),
  );
}
