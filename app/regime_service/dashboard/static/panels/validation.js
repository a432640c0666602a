// Whether the value at risk, and the chance of the worst regime, came true as often as they said.

import { h } from "../ui/dom.js";
import { barName, count, day, number, percent } from "../ui/format.js";
import { annotated, badge, card, findings, note, table } from "../ui/pieces.js";
import { regimeLabel, regimeName } from "../ui/regimes.js";

const OUTCOMES = {
  held: ["ok", "Risk figures held"],
  understated: ["failed", "Risk understated"],
  overstated: ["degraded", "Risk overstated"],
  clustered: ["degraded", "Losses came in clusters"],
  too_short: ["earlier", "Too short to judge"],
};
const ZONES = { green: ["ok", "Green"], yellow: ["degraded", "Yellow"], red: ["failed", "Red"] };
const WORST_YEARS = 3;

/** `actions` go beside the outcome. */
export function validationPanel({ validation, start, end, signal }, perYear, by, actions) {
  const [bar, states] = [barName(perYear), Object.keys(signal.states)];
  const [first] = validation.horizons;
  const byRegime = ({ by_regime: each }) =>
    among("After the regime", Object.entries(each).map(([state, one]) => [regimeLabel(state, states, by), one]));
  return card(
    "Validation",
    `Did the risk figures hold? Each forecast from ${day(start)} to ${day(end)} is set against what came next.`,
    h("div.heading", badge(...OUTCOMES[validation.outcome]), actions),
    findings(validation.findings),
    first && [
      h("h3", "Losses beyond the value at risk"),
      tails(validation.horizons, bar, validation.rejection_threshold),
      note(`A p-value is the chance that a right model would do this badly. Among so many tests a few are under
        0.05 by luck, so only one under ${number(validation.rejection_threshold, 4)} rejects the model, and is in bold.
        Basel’s traffic light is green while breaches are no more common than luck explains.`),
      h("h3", `When the 1% value at risk over ${count(first.horizon, bar)} was breached`),
      h("div.halves", byRegime(first.tails["1%"]), worstYears(first.tails["1%"].by_year)),
    ],
    validation.calibration.length > 0 && [
      h("h3", `The chance of entering ${regimeName(validation.calibration[0].regime).toLowerCase()}`),
      calibration(validation.calibration, bar),
    ],
  );
}

function pValue({ p_value: p }, threshold) {
  const text = p < 0.0001 ? "<0.0001" : number(p, p < 0.01 ? 4 : p < 0.1 ? 3 : 2);
  return p < threshold ? h("b", text) : text;
}

function tails(horizons, bar, threshold) {
  const row = (horizon, tail) => [
    `${percent(tail.level, 0)}, over ${count(horizon, bar)}`,
    annotated(number(tail.breaches), `${number(tail.level * tail.forecasts, 1)} expected`),
    annotated(percent(tail.rate, 2), `of ${number(tail.forecasts)}`),
    pValue(tail.kupiec, threshold),
    pValue(tail.independence, threshold),
    pValue(tail.shortfall, threshold),
    annotated(badge(...ZONES[tail.latest.zone]), `${tail.latest.breaches} in the last ${tail.latest.forecasts}`),
  ];
  const headings = [
    "Value at risk",
    "Breaches",
    "Rate",
    ["Right rate?", "Kupiec p-value"],
    ["Not in runs?", "Christoffersen p-value"],
    ["Right shortfall?", "Du–Escanciano p-value"],
    ["Traffic light", "Basel"],
  ];
  const rows = horizons.flatMap(({ horizon, tails: each }) => Object.values(each).map((tail) => row(horizon, tail)));
  return table("Value at risk tests", headings, rows);
}

function among(title, groups) {
  const row = ([name, { forecasts, breaches, rate, zone }]) =>
    [name, number(forecasts), number(breaches), percent(rate, 2), badge(...ZONES[zone])];
  return table(title, [title, "Forecasts", "Breaches", "Rate", "Traffic light"], groups.map(row));
}

function worstYears(byYear) {
  const years = Object.entries(byYear).sort(([, one], [, other]) => other.breaches - one.breaches);
  return among("Worst years", years.slice(0, WORST_YEARS));
}

function calibration(checks, bar) {
  const row = (one) => [
    count(one.horizon, bar),
    percent(one.predicted),
    annotated(percent(one.observed), `${percent(one.observed_low)} to ${percent(one.observed_high)}`),
    percent(one.brier_skill, 0, true),
  ];
  const headings = [
    "Within",
    ["Forecast", "on average"],
    ["Happened", "with its 95% range"],
    ["Error saved", "against a fixed chance"],
  ];
  return table("Calibration", headings, checks.map(row));
}
