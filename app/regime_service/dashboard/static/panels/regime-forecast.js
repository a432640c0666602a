// The forecast of a model that has no price: regime probabilities alone.

import { barName, capitalised, chance, day } from "../ui/format.js";
import { card, table } from "../ui/pieces.js";
import { regimeLabel } from "../ui/regimes.js";

const HORIZON_MONTHS = [1, 3, 6, 12];

/**
 * Builds the panel from the response of `GET …/forecast` for one year.
 * @param {{ as_of: string, steps: { probabilities: Record<string, number> }[] }} forecast
 * @param {number} periodsPerYear
 * @param {string} by The regime criterion.
 */
export function buildRegimeForecastPanel({ as_of: asOf, steps }, periodsPerYear, by) {
  const horizons = [...new Set(HORIZON_MONTHS.map((months) => Math.round((months * steps.length) / 12) || 1))];
  const states = Object.keys(steps[0].probabilities);
  const rows = states.map((state) => [
    regimeLabel(state, states, by),
    ...horizons.map((horizon) => chance(steps[horizon - 1].probabilities[state])),
  ]);
  return card(
    "Forecast",
    `The chance of being in each regime at that time, from ${day(asOf)}, taking the fitted model as true.`,
    table("Forecast by horizon", [`${capitalised(barName(periodsPerYear))}s ahead`, ...horizons.map(String)], rows),
  );
}
