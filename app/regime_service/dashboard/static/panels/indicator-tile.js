// The last tile of the answer, for models whose main figure is not a volatility.

import { h } from "../ui/dom.js";
import { chance, count, day, number } from "../ui/format.js";
import { tile } from "../ui/pieces.js";
import { regimeName } from "../ui/regimes.js";

const HORIZON_MONTHS = /** @type {const} */ ([3, 6, 12]);

/**
 * @typedef {Record<`stress_within_${3 | 6 | 12}_months` | "next_correlation" | "next_volatility", number | null> &
 *   { worst: string, next_as_of: string | null, observed: Record<string, string | null> }} Answer
 */

/**
 * Builds the tile, or returns null if `answer` has only a volatility to show.
 * @param {Answer} answer
 * @param {string} bar The name of one bar.
 */
export function buildIndicatorTile(answer, bar) {
  const nextReading = answer.next_as_of && `Next reading on ${day(answer.next_as_of)}`;
  if (answer.stress_within_3_months !== null) {
    const rows = HORIZON_MONTHS.map((months) => [
      h("span", count(months, "month")),
      h("b", chance(answer[`stress_within_${months}_months`])),
    ]);
    return tile(`${regimeName(answer.worst)} at some point within`, h("div.odds.horizons", rows), nextReading);
  }
  if (answer.next_correlation !== null) {
    const remark = "Mean over the pairs of assets. At 1 they move as one; below 0 they hedge each other";
    return tile(`Correlation, next ${bar}`, h("p.large", number(answer.next_correlation, 2)), remark);
  }
  if (answer.next_volatility !== null) return null;
  const lastDate = Object.values(answer.observed).filter(Boolean).sort().at(-1);
  return tile("Newest data used", h("p.large", day(lastDate)), nextReading);
}
