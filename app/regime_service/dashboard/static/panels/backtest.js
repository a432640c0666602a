// The reader's own rule, tried on the answers that the model would have given at the time.

import { priceAxis, timeAxis } from "../charts/axes.js";
import { line, plot } from "../charts/plot.js";
import { COLUMNS, extremes } from "../charts/thinning.js";
import { fill, h } from "../ui/dom.js";
import { barName, count, day, number, percent } from "../ui/format.js";
import { numberInput, questionForm, replyArea, typed } from "../ui/forms.js";
import { card, estimated, field, findings, note, reasons, select, table, tabs } from "../ui/pieces.js";
import { placeOf, regimeLabel, risk } from "../ui/regimes.js";
import { remembered } from "../ui/remembering.js";
import { createFractionCheck, persistValue } from "../ui/weights.js";

const STRATEGIES = [
  { name: "rule", title: "Your rule", colour: "var(--ink)", width: 2 },
  { name: "hold", title: "Always hold", colour: "var(--edge)" },
  { name: "volatility_target", title: "Volatility targeting", colour: "var(--calm)" },
  { name: "moving_average", title: "Cash below the 200-day average", colour: "var(--elevated-dark)" },
];
const chosenWays = remembered("weights");
const BASES = [
  ["signal", "Signal"],
  ["regime", "Regime"],
  ["probabilities", "Probabilities"],
];

/** `ask(body)` resolves to the API's reply. Nothing is asked until the reader runs it. */
export function backtestPanel(ask, model) {
  let bar, shape, weights;
  const [cost, cash] = [numberInput(10, { min: 0, required: true }), numberInput(0, { required: true })];
  const delay = numberInput(1, { min: 0, step: 1, required: true });
  const [on, start, holdings] = [select({}, BASES, "signal"), h("input", { type: "date" }), h("div.whole")];
  Object.entries({ cost, cash, delay, on, start }).forEach(([name, control]) => persistValue(control, model, name));
  const checkFractions = createFractionCheck(() => reply.run());

  async function load() {
    const warning = checkFractions(weights.allocations());
    if (warning) return { warning };
    const terms = { cost: typed(cost) / 1e4, cash: typed(cash) / 100, delay: typed(delay), start: start.value || null };
    return ask({ weights: weights.value(), on: on.value, ...terms });
  }

  const key = ({ title, colour }) => h("span", h("span.stroke", { style: { background: colour } }), title);
  const render = (found) => [
    findings(found.findings),
    h("p.note.row", `What 100 on ${day(found.start)} became, log scale`, STRATEGIES.map(key)),
    h("div.equity", equity(found.rows)),
    figures(found),
    note(`${count(found.periods, bar)} to ${day(found.end)}, after costs. Ranges are 95% intervals: a lead whose range
      takes in zero may be luck, the more so the more rules you try.`),
    h("div.note", reasons(found.notes)),
  ];

  const reply = replyArea("No backtest", load, (found) => found.warning ?? render(found));
  const form = questionForm(
    reply,
    holdings,
    field("Follow", on),
    field("Cost, basis points", cost),
    field("Delay, closes", delay),
    field("Cash earns, % a year", cash),
    field("From (optional)", start),
    h("button.primary", "Run backtest"),
  );
  const about = `Choose how much of your capital to hold in each regime; the rest is in cash. Below 0 is short, and
    above 100 is borrowed. Each trade uses only what was known at the time.`;

  /** `assets` are a basket's names. */
  function show(answer, perYear, assets) {
    bar = barName(perYear);
    if (shape !== (shape = JSON.stringify([placeOf(answer), assets]))) {
      weights = assets
        ? basketWeights(model, assets, ...placeOf(answer), reply.outdate)
        : marketWeights(model, ...placeOf(answer));
      fill(holdings, weights.element);
    }
    if (reply.element.firstChild) reply.run();
  }

  return { element: card("Backtest", about, form, reply.element), show };
}

const byName = (names, value) => Object.fromEntries(names.map((name, at) => [name, value(at)]));

/** It starts at all of a `whole` in the safest regime, and at none in the worst. */
function weightInput(state, states, by, whole, attributes) {
  const first = Math.round(100 * whole * (1 - risk(state, states, by))) / 100;
  return numberInput(first, { min: -1000, max: 1000, ...attributes });
}

function marketWeights(model, states, by) {
  const input = (state) => persistValue(weightInput(state, states, by, 100, { required: true }), model, "weight", state);
  const inputs = states.map(input);
  const fields = states.map((state, at) => field([regimeLabel(state, states, by), ", % held"], inputs[at]));
  const value = () => byName(states, (at) => typed(inputs[at]) / 100);
  return { element: h("div.holdings", fields), value, allocations: () => inputs.map((one) => [one]) };
}

function basketWeights(model, assets, states, by, onSwitch) {
  const equal = marketWeights(model, states, by);
  const input = (asset, state) =>
    weightInput(state, states, by, 100 / assets.length, { "aria-label": `${asset} in ${state}, % held` });
  const inputs = assets.map((asset) => states.map((state) => persistValue(input(asset, state), model, "weight", state, asset)));
  const headings = ["% held", ...states.map((state) => regimeLabel(state, states, by))];
  const grid = table("Weights by asset", headings, assets.map((asset, at) => [asset, ...inputs[at]]), "weights");
  const ways = [["equal", "Equal weights", equal.element], ["own", "By asset", grid]];
  const way = tabs("Weights", ways, chosenWays[model] ?? "equal", (chosen) => {
    chosenWays[model] = chosen;
    onSwitch();
  });
  const allocations = () => (way.chosen === "own" ? states.map((_, k) => inputs.map((row) => row[k])) : equal.allocations());
  const own = () => byName(states, (k) => byName(assets, (at) => typed(inputs[at][k]) / 100));
  return { element: way.element, value: () => (way.chosen === "own" ? own() : equal.value()), allocations };
}

function equity(rows) {
  const curves = STRATEGIES.toReversed().map(({ name, ...style }) => {
    const values = rows.map((row) => 100 * row[name]);
    const kept = extremes(values, 0, rows.length - 1, Math.round(COLUMNS / 3));
    return { ...style, dates: kept.map((at) => rows[at].date), values: kept.map((at) => values[at]) };
  });
  const [x, y] = [timeAxis(rows[0].date, rows.at(-1).date), priceAxis(curves.flatMap(({ values }) => values))];
  const drawn = ({ dates, values, colour, width }) =>
    line(dates.map((date, at) => [x.place(date), y.place(values[at])]), colour, width);
  return plot({ label: "What each rule made of 100", below: x.ticks, left: y.ticks }, curves.map(drawn));
}

function figures({ strategies, differences }) {
  const row = ({ name, title }) => {
    const one = strategies[name];
    return [
      name === "rule" ? h("b", title) : title,
      percent(one.annual_return, 1, true),
      percent(one.annual_volatility),
      estimated(one.sharpe, (ratio) => number(ratio, 2)),
      estimated(differences[name]?.sharpe, (lead) => number(lead, 2, true)),
      percent(one.max_drawdown, 0),
      percent(one.exposure, 0),
      `${number(one.turnover, 1)}×`,
    ];
  };
  const headings = [
    "Rule",
    ["Return", "a year"],
    ["Volatility", "a year"],
    ["Sharpe ratio", "over cash"],
    ["Your lead over it", "in Sharpe ratio"],
    ["Worst fall", "from a peak"],
    ["Invested", "on average"],
    ["Turnover", "of capital, a year"],
  ];
  return table("Backtest results", headings, STRATEGIES.map(row));
}
