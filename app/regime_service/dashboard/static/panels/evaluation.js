// The out-of-sample record, beside its rivals.

import { h } from "../ui/dom.js";
import { barName, count, day, number, percent } from "../ui/format.js";
import { annotated, card, estimated, facts, findings, note, table } from "../ui/pieces.js";
import { byRisk } from "../ui/regimes.js";
import { featureName } from "../ui/words.js";

const TITLE = "Track record";
const RIVALS = { garch_t: "GARCH-t", gjr_garch_t: "GJR-GARCH-t", har: "HAR, which sees the range" };
const LIST = new Intl.ListFormat("en-GB");
const RULES = {
  hold: "Always hold",
  moving_average: "Cash below the 200-day average",
};

export const noEvaluationPanel = (reason) => card(TITLE, null, note(reason));

export function evaluationPanel(record, perYear, by) {
  const states = byRisk(Object.keys(record.signal.states), by);
  const [safest, worst] = [states[0], states.at(-1)];
  const [bar, shifts] = [barName(perYear), record.meaning_shifts];
  return card(
    TITLE,
    `Walk-forward from ${day(record.start)} to ${day(record.end)}, on only what was known at each close:
      ${count(record.periods, bar)}, ${count(record.refits, "fit")}.`,
    findings(summary(record, worst)),
    h("h3", `Forecasts of the next ${bar}’s ${by === "level" ? "change" : "return"}`),
    note(`The log score is how likely a forecast made what then happened. QLIKE is the error in forecast volatility,
      and costs more when that was too low. GARCH and HAR are the standard volatility models. A lead whose range
      includes zero may be chance.`),
    forecasts(record),
    ...inputs(record, worst),
    ...rules(record, worst, bar),
    facts([
      ["Regime changes", `${number(record.regime.changes_per_year, 1)} a year`],
      ["Signal changes", `${number(record.signal.changes_per_year, 1)} a year`],
      record.signal.stress_over_calm && [
        `Volatility after a ${worst} signal`,
        `${number(record.signal.stress_over_calm, 1)} times that after ${safest}`,
      ],
      ["Refits rejected", record.refits_rejected || "None"],
      ["Refits that shifted meaning", shifts.length ? `${shifts.length}, last on ${day(shifts.at(-1))}` : "None"],
    ]),
  );
}

/** The verdict, with what it says in scores put in words. The scores, and validation, follow further down. */
function summary({ comparisons, note_details: details, baselines, inputs_together: inputs }, worst) {
  const outcome = ({ low, high }) => (low > 0 ? "better than" : high < 0 ? "worse than" : "about as well as");
  const against = (score) => {
    const groups = Map.groupBy(Object.keys(baselines), (name) => outcome(baselines[name][score]));
    const names = (rivals) => LIST.format(rivals.map((name) => (RIVALS[name] ?? name).split(",")[0]));
    return [...groups].map(([words, rivals]) => `${words} ${names(rivals)}`).join("; ");
  };
  return [
    `Beside the standard models, it forecast volatility ${against("qlike_gain")}.`,
    `It forecast the whole range of outcomes ${against("log_score_gain")}.`,
    inputs && `With its inputs, it forecast volatility ${outcome(inputs.qlike_gain)} the same model without them.`,
    inputs?.stress_gain && `With them, it foresaw entering ${worst} ${outcome(inputs.stress_gain)} without.`,
    ...comparisons.filter((_, index) => details.comparisons[index].code === "strategy_comparison"),
  ].filter(Boolean);
}

const lead = (gain) => estimated(gain, (value) => number(value, 3, true));

function inputs({ inputs: each, inputs_together: together }, worst) {
  const gains = Object.entries(each).map(([name, gain]) => [featureName(name), gain]);
  if (together) gains.push([h("b", "All, against a fit without any"), together]);
  if (!gains.length) return [];
  const row = ([name, gain]) => [
    name,
    lead(gain.log_score_gain),
    lead(gain.qlike_gain),
    estimated(gain.stress_gain, (share) => percent(share, 1, true)),
  ];
  const headings = ["Input", ["Gain", "on log score"], ["Gain", "on QLIKE"], [`Entering ${worst}`, "log loss saved"]];
  return [h("h3", "What the inputs earned"), table("Gains from inputs", headings, gains.map(row))];
}

function forecasts({ scores: model, baselines }) {
  const row = (name, scores) => [
    name,
    number(scores.log_score, 3),
    lead(scores.log_score_gain),
    number(scores.qlike, 3),
    lead(scores.qlike_gain),
    ...scores.value_at_risk.map((tail) => annotated(percent(tail.rate, 2), count(tail.breaches, "time"))),
  ];
  const headings = [
    "Forecaster",
    ["Log score", "higher is better"],
    ["Model’s lead", "on log score"],
    ["QLIKE", "lower is better"],
    ["Model’s lead", "on QLIKE"],
    ...model.value_at_risk.map(({ level }) => ["Value at risk breached", `should be ${percent(level, 0)}`]),
  ];
  const rivals = Object.entries(baselines).map(([name, scores]) => row(RIVALS[name] ?? name, scores));
  return table("Forecast scores", headings, [row(h("b", "This model"), model), ...rivals]);
}

function rules({ strategies, delay, cost }, worst, bar) {
  if (!strategies.de_risk) return [];
  const row = ([name, rule]) => [
    name === "de_risk" ? h("b", `Cash while the signal is ${worst}`) : (RULES[name] ?? name),
    percent(rule.annual_return, 1, true),
    percent(rule.annual_volatility),
    estimated(rule.sharpe, (ratio) => number(ratio, 2)),
    percent(rule.max_drawdown, 0),
    percent(rule.exposure, 0),
    number(rule.trades_per_year, 1),
  ];
  const headings = [
    "Rule",
    ["Return", "a year"],
    ["Volatility", "a year"],
    ["Sharpe ratio", "yearly"],
    ["Worst fall", "from a peak"],
    ["Invested", "of the time"],
    ["Trades", "a year"],
  ];
  return [
    h("h3", "As a trading rule"),
    table("Trading rules", headings, Object.entries(strategies).map(row)),
    note(`Trades are made ${count(delay, bar)} after the signal, at a cost of ${percent(cost, 2)} each; cash earns
      nothing. Ranges are 95% intervals.`),
  ];
}
