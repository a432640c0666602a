// What each regime is like, and how the regimes follow one another.

import { h } from "../ui/dom.js";
import { barName, chance, count, day, inUnits, move, number, percent } from "../ui/format.js";
import { annotated, card, note, table } from "../ui/pieces.js";
import { regimeLabel } from "../ui/regimes.js";
import { featureName } from "../ui/words.js";
import { buildMomentsPanel } from "./moments.js";
import { buildProfilesPanel } from "./regime-profiles.js";

export const stay = (bars) => (bars == null ? "never left" : number(bars, bars < 10 ? 1 : 0));

export function regimePanels(described, transitions, by, inputs) {
  const panels = (...each) => h("div.halves", each.map((panel) => panel(described, transitions, by, inputs)));
  const hasPrice = described.states[0].annual_volatility !== null;
  const moments = buildMomentsPanel(described, by, inputs);
  return [
    panels(hasPrice ? statesPanel : buildProfilesPanel, transitionsPanel),
    hasPrice ? moments : h("details.all-moments", { "data-key": "moments" }, h("summary", "Means and variances of every series"), moments),
    panels(regressionPanel, transitionDriversPanel),
  ];
}

function statesPanel(described, transitions, by) {
  const [bar, isLevel] = [barName(described.periods_per_year), by === "level"];
  const hasCorrelation = by === "correlation";
  const headings = [
    "Regime",
    ...(hasCorrelation ? [["Correlation", "on average"]] : []),
    ...(isLevel ? [["Level", "on average"]] : []),
    [isLevel ? "Next change" : "Next return", "a year"],
    ["Next volatility", "a year"],
    ["Mean duration", `${bar}s`],
    ["Share", "of the time"],
  ];
  const isRare = described.states.some((state) => state.next_return == null);
  const row = (state) => [
    regimeLabel(state.name, transitions.states, by),
    ...(hasCorrelation ? [number(state.estimates.correlation?.value, 2)] : []),
    ...(isLevel ? [inUnits(state.mean.close)] : []),
    annotated(
      move(state.next_return, by, 1, true),
      state.next_return_error != null && `±\u00a0${move(state.next_return_error, by)}`,
    ),
    move(state.next_annual_volatility, by),
    stay(transitions.expected_duration[state.name]),
    percent(state.occupancy, 0),
  ];
  return card(
    "The regimes",
    `As they were in training, from ${day(described.trained_from)} to ${day(described.trained_through)}.`,
    table("Each regime’s figures", headings, described.states.map(row)),
    note(`Of the ${bar} after the model said each regime, scaled to a year, ± one standard error. A difference under
      two of those may be chance.`, isRare && " A dash marks a regime too rare to tell."),
  );
}

function transitionsPanel(described, transitions, by) {
  const { states, has_memory: hasMemory, counted_from_labels: counted, stationary, as_of: asOf } = transitions;
  const cell = (p) => h("td.heat", { style: { "--heat": Math.sqrt(p) } }, chance(p));
  const row = (chances, from) => [regimeLabel(states[from], states, by), ...chances.map(cell)];
  const headings = () => [["From", "to →"], ...states.map((state) => regimeLabel(state, states, by))];
  const matrix = (label, rows) => table(label, headings(), rows.map(row), "matrix.transitions");
  const longRun = states.map((state) => `${percent(stationary[state], 0)} ${state.replaceAll("_", " ")}`).join(", ");
  const bar = barName(described.periods_per_year);
  const [average, current] = [transitions.long_run_matrix, transitions.current_matrix ?? transitions.matrix];
  const isConstant = String(current.flat().map(chance)) === String(average.flat().map(chance));
  return card(
    "Transitions",
    `The chance of each move from ${isConstant ? `one ${bar} to the next` : `the close of ${day(asOf)} to the next ${bar}`}.`,
    matrix("Transition matrix", current),
    !isConstant && [note(`On an average ${bar}:`), matrix("Long-run transition matrix", average)],
    hasMemory && note(`In the long run, the time divides into ${longRun}.`),
    !hasMemory && note("This model has no memory, so every row is the same. Counted from its training labels instead:"),
    counted && matrix("Transitions counted from labels", counted),
  );
}

function regressionPanel({ states: summaries, periods_per_year: perYear, deviations }, { states }, by) {
  const terms = Object.keys(summaries[0].estimates);
  if (!terms.includes("intercept")) return null;
  const [bar, what] = [barName(perYear), by === "level" ? "level" : "return"];
  const withError = (shown) => (one) =>
    annotated(shown(one.value, true), one.standard_error != null && `±\u00a0${shown(one.standard_error)}`);
  const slope = withError(inUnits);

  function described(term) {
    const [, lag] = term.match(/^ar_(\d+)$/) ?? [];
    if (lag) return [annotated("Carry-over", `of its deviation ${count(lag, bar)} before`), slope];
    if (term === "intercept")
      return [annotated("Intercept", `a ${bar}`), withError((value, signed) => move(value, by, 3, signed))];
    if (term === "residual_variance")
      return [annotated("Unexplained volatility", `a ${bar}`), ({ value }) => move(Math.sqrt(value), by, 2)];
    const effect = ({ value }) => deviations[term] && h("small", `${move(value * deviations[term], by, 2, true)} per s.d.`);
    return [annotated(featureName(term), "slope, or beta"), (one) => [slope(one), effect(one) || null]];
  }

  const row = (term) => {
    const [title, shown] = described(term);
    return [title, ...summaries.map(({ estimates }) => shown(estimates[term]))];
  };
  return card(
    "The regression",
    `How the ${what} is explained in each regime, ± one standard error.`,
    table("Estimates", ["Term", ...states.map((state) => regimeLabel(state, states, by))], terms.map(row)),
    note(`A slope is what one unit of that input adds to the ${what}. To compare inputs, use the effect of one
      standard deviation (s.d.). A slope within two errors of zero may be chance.`),
  );
}

function transitionDriversPanel(_, { states, coefficients, deviations }, by) {
  const drivers = Object.keys(coefficients).filter((driver) => coefficients[driver].flat().some(Boolean));
  if (!drivers.length) return null;
  const label = (at) => regimeLabel(states[at], states, by);
  const moves = states.flatMap((_, from) => states.flatMap((_, to) => (from === to ? [] : [[from, to]])));
  const row = ([from, to]) => [
    [label(from), " to ", label(to)],
    ...drivers.map((driver) => number(coefficients[driver][from][to] * (deviations[driver] ?? 1), 2, true)),
  ];
  const heading = (driver) => [featureName(driver), driver in deviations ? "per standard deviation" : "per unit"];
  return card(
    "What moves the transitions",
    "Above zero, a higher reading makes that move likelier; below zero, less likely.",
    table("Effects on transitions", ["Move", ...drivers.map(heading)], moves.map(row)),
    note("Each is what such a rise in the reading adds to the log odds of moving rather than staying: 0.69 doubles them."),
  );
}
