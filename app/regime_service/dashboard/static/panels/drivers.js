// What moved the odds of the answer's regime.

import { h } from "../ui/dom.js";
import { day, inUnits, number, percent } from "../ui/format.js";
import { annotated, card, note, table } from "../ui/pieces.js";
import { regimeName } from "../ui/regimes.js";
import { isInPercent } from "../ui/units.js";
import { featureName } from "../ui/words.js";

const MAX_ROWS = 20;
const NEGLIGIBLE = 0.005;
const WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

const way = (value, size) => (value === 0 ? "unchanged" : `${value > 0 ? "rose" : "fell"} ${size(Math.abs(value))}`);
const timesUsual = (times) => `${number(times, 1)} times its usual move`;
const formatGrowthChange = (value) => `its growth rate ${way(value, (size) => `${number(100 * size, 2)} points`)}`;
const sortino = (value) => `a mean return of ${number(value, 2, true)} times the risk`;

/** Each feature's value in words. `size(x)` words a move of the series that it is read from. */
const READINGS = {
  change: way,
  log_return: (value) => way(Math.expm1(value), (move) => percent(move, 2)),
  scaled_change: (value) => way(value, timesUsual),
  trend: (value) => `${percent(Math.expm1(value), 2, true)} from its recent average`,
  level: (value) => `at ${inUnits(value)}`,
  log_level: (value) => `at ${inUnits(Math.exp(value))}`,
  smoothed_range: (value, size) => `moves of about ${size(Math.exp(value))}`,
  bar_range: (value, size) => `implies a volatility of ${size(Math.exp(value) / 100)}`,
  fast_range: (value, size) => `implies moves of ${size(Math.exp(value) / 100)}`,
  slow_range: (value, size) => `about ${size(Math.exp(value) / 100)}`,
  drift: (value) => `${value < 0 ? "down" : "up"}, by ${number(Math.abs(value), 2)} of a recent move`,
  downside_deviation: (value, size) => `about ${size(value)}`,
  fast_sortino: sortino,
  slow_sortino: sortino,
  standardized: (value) => `${number(Math.abs(value), 1)} standard deviations ${value < 0 ? "below" : "above"} its average`,
  trend_gap: (value) => `lately ${number(Math.abs(value), 2)} standard deviations ${value < 0 ? "below" : "above"} its trend`,
  smoothed: (value) => `averaging ${inUnits(value)} lately`,
  second_change: (value) => `its change ${way(value, inUnits)}`,
  log_return_change: formatGrowthChange,
  percent_return_change: formatGrowthChange,
  comovement: (value) => `${value < 0 ? "in opposite directions" : "together"}, scoring ${number(value, 2)}`,
  intraday_volatility: (value, size) => `about ${size(Math.exp(value) / 100)}`,
  downside_variance: (value, size) => `about ${size(Math.sqrt(value))}`,
  upside_variance: (value, size) => `about ${size(Math.sqrt(value))}`,
  asset_count: (value) => number(value),
  mean_square: (value) => timesUsual(Math.sqrt(value)),
  weekday: (value) => WEEKDAYS[value],
  missed_bars: (value) => (value ? number(value) : "none"),
};

const basisPoints = (size) => `${number(100 * size, size < 0.0095 ? 1 : 0)}\u00a0bp`;

function reading({ feature, value, lag }, answer, recent) {
  if (value == null) return "no new value";
  const [series, ...parts] = feature.split(":");
  const [input, isLevel] = [Object.hasOwn(answer.inputs, series) && answer.inputs[series], answer.by === "level"];
  const own = { return: isLevel ? "change" : "log_return", scaled_return: "scaled_change", close: "level" };
  const transform = parts.findLast((part) => part in READINGS) ?? (input ? input.transform : (own[series] ?? series));
  const isPercent = isInPercent(series, input || answer.inputs.prices);
  const size = input || isLevel ? (isPercent ? basisPoints : inUnits) : (move) => percent(move, 2);
  const unit = isPercent && transform.endsWith("level") ? "%" : "";
  const words = (READINGS[transform]?.(value, size) ?? inUnits(value)) + unit;
  if (parts.at(-1)?.startsWith("lag_")) return words;
  // A move across missing bars is divided by the root of their number, so by 1.41 or more.
  if (feature === "return" && recent.fullReturn / value > 1.4)
    return `${READINGS[transform](recent.fullReturn, size)} over a gap, weighed as one bar that ${words}`;
  const { date, change } = (input && recent.inputs[series]?.[lag]) || {};
  const isScaled = transform === "scaled_change" && value && change;
  const told = isScaled ? `${way(change, size)} (${timesUsual(Math.abs(value))})` : words;
  if (lag) return `${told}${date ? ` on ${day(date)}` : ""}, as known at the close before`;
  return date && date !== answer.as_of ? `${told} on ${day(date)}, the latest known` : told;
}

/** `recent` is the result of `getRecentValues`. */
export function driversPanel(answer, recent) {
  const regime = regimeName(answer.regime).toLowerCase();
  const widest = Math.max(1, ...answer.drivers.map((driver) => Math.abs(driver.log_odds)));
  const row = (driver) => {
    const { feature, log_odds: logOdds, probabilities } = driver;
    const bar = h(`span.${logOdds < 0 ? "against" : "for"}`, {
      style: { width: `${(50 * Math.abs(logOdds)) / widest}%` },
    });
    const told = reading(driver, answer, recent);
    return [
      annotated(answer.by === "level" && feature === "return" ? "Change" : featureName(feature), told),
      h("td.wide", h("span.balance", bar)),
      oddsFactor(logOdds),
      number(100 * probabilities[answer.regime], 1, true),
    ];
  };
  const headings = [
    "Evidence",
    h("span.poles", h("span", "Against"), h("span", "For")),
    ["Odds", `of\u00a0${regime}`],
    ["Chance", "%\u00a0points"],
  ];
  return card(
    "What drove the answer",
    `How the evidence known on ${day(answer.as_of)} changed the case for ${regime}.`,
    table("Drivers", headings, answer.drivers.slice(0, MAX_ROWS).map(row), "drivers"),
    answer.drivers.length > MAX_ROWS && note(`These are the ${MAX_ROWS} largest of ${answer.drivers.length}.`),
    note(`Each row compares the answer with and without that evidence. Rows overlap, so they need not add up, and the
      rest of the case is carried over from earlier readings.`),
  );
}

function oddsFactor(logOdds) {
  if (Math.abs(logOdds) < NEGLIGIBLE) return "same";
  const factor = Math.exp(Math.abs(logOdds));
  return `${logOdds < 0 ? "÷" : "×"}\u00a0${factor > 1000 ? "1,000+" : number(factor, factor < 10 ? 2 : 0)}`;
}
