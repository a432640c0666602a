// The units of input series and features.

/** @typedef {{ source: string, transform?: string | null }} InputStatus */
/** @typedef {Record<string, InputStatus>} Inputs */

const RATE_SOURCES = /^(h15:|fred:(T10Y|DGS|DTB|DCP|TEDRATE))/;
const SPREAD_NAMES = /^(ted|term_)/;
const LAG_SUFFIX = /^lag_\d+$/;

/** @type {Record<string, string>} */
const UNIT_BY_TRANSFORM = {
  log_return: "log return",
  log_level: "log of its level",
  second_change: "change in its change",
  log_return_change: "change in its log return",
  percent_return_change: "change in its return",
  intraday_volatility: "log of the volatility, in percent",
  downside_variance: "mean square of the falls",
  upside_variance: "mean square of the rises",
  comovement: "mean product of two assets’ scaled returns",
  mean_square: "mean square of the scaled returns",
  scaled_change: "change, in multiples of its usual move",
  scaled_return: "in multiples of its usual move",
  trend: "log of its ratio to its average",
  smoothed_range: "log of the size of its moves",
  bar_range: "log of the volatility that it implies, in percent",
  fast_range: "log of the size of moves, in percent",
  slow_range: "log of the size of moves, in percent",
  drift: "in multiples of a recent move",
  downside_deviation: "as a fraction of the price",
  fast_sortino: "mean return ÷ downside risk",
  slow_sortino: "mean return ÷ downside risk",
};

/**
 * Returns whether the series `name` is quoted in percent: a provider's rate is, and an uploaded spread is assumed to be.
 * @param {string} name
 * @param {InputStatus | undefined} input
 */
export const isInPercent = (name, input) => RATE_SOURCES.test(input?.source ?? "") || SPREAD_NAMES.test(name);

/**
 * Returns the unit of `feature` in words, or undefined if it has none.
 * @param {string} feature
 * @param {Inputs} inputs The answer's `inputs`.
 * @param {string} by The regime criterion.
 */
export function getFeatureUnit(feature, inputs, by) {
  const [series, ...suffixes] = feature.split(":");
  const input = Object.hasOwn(inputs, series) ? inputs[series] : undefined;
  const priceTransform = { return: by === "level" ? "change" : "log_return", close: "level" }[series];
  const transform = suffixes.find((suffix) => !LAG_SUFFIX.test(suffix)) ?? input?.transform ?? priceTransform ?? series;
  const isPercent = isInPercent(series, input ?? inputs.prices);
  if (transform === "level") return isPercent ? "level, in percent" : "level, in its own units";
  if (transform === "change") return isPercent ? "change, in percentage points" : "change, in its own units";
  return UNIT_BY_TRANSFORM[transform];
}
