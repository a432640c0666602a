// The growth-inflation plane. Its axes are log odds, so each point lies in the quadrant of its most probable regime.

import { dots, faded, line, plot } from "../charts/plot.js";
import { h } from "../ui/dom.js";
import { chance, day } from "../ui/format.js";
import { card, note, table } from "../ui/pieces.js";
import { regimeColour, regimeLabel } from "../ui/regimes.js";

const PATH_BARS = 12;
const TABLE_BARS = 6;
const MAX_LOG_ODDS = 9;
const TICK_PROBABILITIES = [0.001, 0.05, 0.5, 0.95, 0.999];
// In the order of the model's states: goldilocks, overheating, stagflation and slowdown.
const QUADRANTS = [
  { isGrowthHigh: true, isInflationHigh: false },
  { isGrowthHigh: true, isInflationHigh: true },
  { isGrowthHigh: false, isInflationHigh: true },
  { isGrowthHigh: false, isInflationHigh: false },
];

/**
 * Returns the coordinate of `probability`, from 0 to 1 with a margin at both ends.
 * @param {number} probability
 */
function toCoordinate(probability) {
  const logOdds = Math.log(probability / Math.max(1 - probability, 0));
  return 0.5 + (0.46 * Math.max(-MAX_LOG_ODDS, Math.min(logOdds, MAX_LOG_ODDS))) / MAX_LOG_ODDS;
}

/**
 * Builds the panel from the walk-forward timeline, or returns null if that has no estimates.
 * @param {{ dates: string[], first: number, states: string[], regime: number[], probabilities: number[][] }} timeline
 */
export function buildQuadrantPanel({ dates, first, states, regime, probabilities }) {
  if (!regime.length) return null;
  /** @type {(row: number, axis: "isGrowthHigh" | "isInflationHigh") => number} */
  const sumProbabilities = (row, axis) =>
    QUADRANTS.reduce((sum, quadrant, state) => sum + (quadrant[axis] ? probabilities[state][row] : 0), 0);
  const path = [...regime.keys()].slice(-PATH_BARS).map((row) => ({
    date: day(dates[first + row]),
    state: states[regime[row]],
    growth: sumProbabilities(row, "isGrowthHigh"),
    inflation: sumProbabilities(row, "isInflationHigh"),
  }));
  const points = path.map(({ growth, inflation }) => [toCoordinate(growth), toCoordinate(inflation)]);
  const ticks = TICK_PROBABILITIES.map((value) => [toCoordinate(value), `${Number((100 * value).toFixed(1))}%`]);
  const latest = path[path.length - 1];

  const plane = plot(
    {
      title: "↑ Chance that inflation is above its trend",
      label: `Growth and inflation, ${path[0].date} to ${latest.date}`,
      below: ticks,
      left: ticks,
    },
    line(points, "var(--fan)", 1.5),
    points.map((point, index) => dots([point], faded("var(--fan)", 0.25 + (0.75 * index) / points.length))),
  );
  plane.prepend(
    ...QUADRANTS.map(({ isGrowthHigh, isInflationHigh }, index) =>
      h(
        `div.quadrant.${isGrowthHigh ? "right" : "left"}.${isInflationHigh ? "top" : "bottom"}`,
        { style: { background: faded(regimeColour(states[index], states, "quadrant"), 0.13) } },
        regimeLabel(states[index], states, "quadrant"),
      ),
    ),
  );
  const [x, y] = points[points.length - 1];
  plane.append(h("div.spot", { style: { left: `${100 * x}%`, top: `${100 * (1 - y)}%` } }));

  const headings = ["Known on", "Regime", ["Growth", "above trend"], ["Inflation", "above trend"]];
  const rows = path
    .slice(-TABLE_BARS)
    .toReversed()
    .map(({ date, state, growth, inflation }) => [
      date,
      regimeLabel(state, states, "quadrant"),
      chance(growth),
      chance(inflation),
    ]);
  return card(
    "Growth and inflation",
    `The last ${path.length} readings, each as it was known at the time. The ring is the latest, and older ones fade.`,
    h(
      "div.halves",
      h("div.plane", plane, h("small", "Chance that growth is above its trend →")),
      h(
        "div.stack",
        table("Recent readings", headings, rows),
        note(`A trend is the series’ own long average, with a half-life of five years, so inflation can be high and still
          below its trend. The further a point is from the centre, the surer the model is.`),
      ),
    ),
  );
}
