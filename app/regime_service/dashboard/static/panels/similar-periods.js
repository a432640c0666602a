// The earlier periods that resemble the latest one, and what followed each.

import { h } from "../ui/dom.js";
import { count, day, inUnits, number, percent } from "../ui/format.js";
import { replyArea } from "../ui/forms.js";
import { annotated, card, findings, note, table } from "../ui/pieces.js";
import { featureName } from "../ui/words.js";

const MAX_ASSETS = 6;
const MAX_NAMED_FEATURES = 8;

/**
 * @typedef {{ estimate: number, low: number, high: number }} Interval
 * @typedef {object} SimilarPeriods
 * @property {string} start
 * @property {string} as_of
 * @property {number} horizon
 * @property {string[]} features
 * @property {"log_return" | "change"} transform
 * @property {{ start: string, end: string, outcome_end: string, distance: number,
 *   outcomes: Record<string, number | null> }[]} periods
 * @property {Record<string, { mean: number | null, baseline: number | null, excess: Interval | null }>} outcomes
 * @typedef {(date: string) => unknown} RegimeLookup Returns the label of the regime on a date.
 */

/**
 * @param {SimilarPeriods} result
 * @param {string} bar The name of one bar.
 * @param {RegimeLookup} getRegime
 */
function renderPeriods(result, bar, getRegime) {
  const { periods, outcomes, features } = result;
  const allAssets = Object.keys(outcomes);
  const assets = allAssets.slice(0, MAX_ASSETS);
  const horizon = count(result.horizon, bar);
  /** @type {(value: number | null) => string} */
  const formatMove = (value) =>
    value === null || result.transform === "change" ? inUnits(value, true) : percent(Math.expm1(value), 1, true);
  /** @type {(asset: string) => string} */
  const getAssetName = (asset) => (allAssets.length > 1 ? asset : result.transform === "change" ? "Level" : "Price");

  /** @param {string} asset */
  function describeOutcome(asset) {
    const { mean, baseline, excess } = outcomes[asset];
    const isSignificant = excess && (excess.low > 0 || excess.high < 0);
    return `${getAssetName(asset)}: ${formatMove(mean)} on average over the next ${horizon}, against
      ${formatMove(baseline)} after any date. The difference ${isSignificant ? "is unlikely to" : "may"} be chance.`;
  }

  const headings = [
    "Period",
    ["Distance", "0 is identical"],
    ["Regime", "at its end"],
    ["Regime", `${horizon} later`],
    ...assets.map((asset) => [getAssetName(asset), `next ${horizon}`]),
  ];
  const rows = periods.map((period) => [
    annotated(day(period.end), `from ${day(period.start)}`),
    number(period.distance, 2),
    getRegime(period.end),
    getRegime(period.outcome_end),
    ...assets.map((asset) => formatMove(period.outcomes[asset])),
  ]);
  const compared =
    features.length > MAX_NAMED_FEATURES ? count(features.length, "feature") : features.map(featureName).join("; ");
  return [
    assets.length > 0 && findings(assets.map(describeOutcome)),
    table("Similar periods", headings, rows),
    note(
      `Nearest first, to ${day(result.start)} – ${day(result.as_of)}, in the mean and the spread of: ${compared}. `,
      "Distances are in standard deviations. A dash is a date without an answer. So few cases are not a forecast.",
      allAssets.length > assets.length && ` The first ${assets.length} of ${allAssets.length} assets are shown.`,
    ),
  ];
}

/**
 * Creates the panel. `show` requests the periods again.
 * @param {() => Promise<SimilarPeriods>} loadPeriods
 */
export function createSimilarPeriodsPanel(loadPeriods) {
  /** @type {[string, RegimeLookup]} */
  let context;
  /** @type {(result: SimilarPeriods) => unknown} */
  const render = (result) => renderPeriods(result, ...context);
  const reply = replyArea("No similar periods", loadPeriods, render);
  const description = "The earlier periods that looked most like the latest one to this model, and what came next.";
  return {
    element: h("div", { hidden: true }, card("Similar periods", description, reply.element)),
    /** @type {(bar: string, getRegime: RegimeLookup) => Promise<void>} */
    show(bar, getRegime) {
      context = [bar, getRegime];
      this.element.removeAttribute("hidden");
      return reply.run();
    },
  };
}
