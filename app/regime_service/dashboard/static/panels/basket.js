// How a basket's assets move together in each regime, and the risk of the reader's weights in them.

import { fill, h } from "../ui/dom.js";
import { barName, capitalised, count, day, number, percent } from "../ui/format.js";
import { numberInput, questionForm, replyArea, typed } from "../ui/forms.js";
import { card, choice, field, note, reasons, table } from "../ui/pieces.js";
import { regimeLabel, regimeName } from "../ui/regimes.js";
import { createFractionCheck, persistValue } from "../ui/weights.js";
import { horizonOf } from "./forecast.js";

const MOST_IN_MATRIX = 60;

const notesOf = ({ notes }) => h("div.note", reasons(notes));

/** `read(regime)` resolves to the covariance in a regime or, for `null`, to the forecast. */
export function correlationsPanel(read) {
  let [states, chosen] = [[], null];

  function render(all) {
    const shown = h("div.stack");
    const draw = (regime) => {
      chosen = states.includes(regime) ? regime : null;
      const option = (one) => [
        one.regime,
        [one.regime ? regimeName(one.regime) : "Now", h("small", `mean ${number(meanCorrelation(one), 2)}`)],
      ];
      const one = all.find((each) => each.regime === chosen);
      const meaning = chosen
        ? `Starting from today, as they would be with the market in ${regimeName(chosen).toLowerCase()} on the next bar.`
        : `The forecast from the close of ${day(one.as_of)}. It mixes the regimes’ figures by their probabilities.`;
      const cases = h("div.cases", choice("Regime", all.map(option), chosen, draw));
      fill(shown, cases, note(meaning), matrix(one), notesOf(one));
    };
    draw(chosen);
    return shown;
  }

  const reply = replyArea("No correlations", () => Promise.all([null, ...states].map(read)), render);
  const element = card(
    "Correlations by regime",
    "At 1 two assets move as one, at 0 they are unrelated, and below 0 each hedges the other.",
    reply.element,
  );

  function show(answer) {
    states = Object.keys(answer.probabilities);
    return reply.run();
  }

  return { element, show };
}

function meanCorrelation({ correlations }) {
  const size = correlations.length;
  return size < 2 ? null : (correlations.flat().reduce((sum, value) => sum + value) - size) / (size * (size - 1));
}

function matrix({ assets: all, correlations, annual_volatilities: volatilities }) {
  const assets = all.slice(0, MOST_IN_MATRIX);
  const heat = (value) => ({ style: { "--heat": 1.6 * Math.abs(value) } });
  const cell = (value, isOwn) =>
    isOwn ? h("td.muted", "1") : h(value < 0 ? "td.heat.hedge" : "td.heat", heat(value), number(value, 2));
  const cells = (at) => assets.map((_, other) => cell(correlations[at][other], other === at));
  const row = (asset, at) => [asset, percent(volatilities[at]), ...cells(at)];
  const rest = `The first ${assets.length} of ${count(all.length, "asset")}. The means are of them all.`;
  return [
    table("Correlations", ["Asset", ["Volatility", "a year"], ...assets], assets.map(row), "matrix.correlations"),
    all.length > assets.length && note(rest),
  ];
}

/** `ask(body)` resolves to the API's reply. It starts from equal weights. */
export function portfolioPanel(ask, model) {
  let answer, bar;
  let weights = new Map();
  const [holdings, horizon] = [h("div.holdings.whole"), numberInput(1, { min: 1, step: 1, required: true })];
  const unit = h("span");
  const checkFractions = createFractionCheck(() => reply.run());
  persistValue(horizon, model, "horizon");

  async function load() {
    const warning = checkFractions([[...weights.values()]]);
    if (warning) return { warning };
    const held = [...weights].filter(([, input]) => typed(input)).map(([asset, input]) => [asset, typed(input) / 100]);
    return ask({ weights: Object.fromEntries(held), horizon: typed(horizon) });
  }

  function render(found) {
    const states = Object.keys(found.by_regime);
    const cases = [found, ...Object.values(found.by_regime)];
    const row = (title, figure) => [title, ...cases.map((one) => percent(figure(one), 2))];
    const columns = () => ["Now", ...states.map((state) => regimeLabel(state, states, answer.by))];
    const part = (asset) => [
      asset,
      ...cases.map((one) => percent(one.volatility ? one.contributions[asset] / one.volatility : null, 0)),
    ];
    const shares = Object.keys(found.weights).map(part);
    const net = Object.values(found.weights).reduce((sum, weight) => sum + weight, 0);
    return [
      h(
        "div.halves",
        table("Risk", [`Over ${count(found.horizon, bar)}`, ...columns()], [
          row("Volatility", (one) => one.volatility),
          row("Value at risk, 1 in 20", (one) => one.value_at_risk["5%"]),
          row("Value at risk, 1 in 100", (one) => one.value_at_risk["1%"]),
          row("Expected shortfall beyond it", (one) => one.expected_shortfall["1%"]),
        ]),
        table("Shares of the risk", ["Share of volatility", ...columns()], shares),
      ),
      note(`From the close of ${day(found.as_of)}, as shares of your capital, of which these weights invest
        ${percent(net, 0)} net. A regime’s column supposes it on the next bar. A negative share is a hedge.`),
      notesOf(found),
    ];
  }

  const reply = replyArea("No figures for these weights", load, (found) => found.warning ?? render(found));
  const element = card(
    "Risk of your weights",
    "Type each asset’s share of your capital. Below 0 is short. The server stores nothing.",
    questionForm(reply, holdings, field(unit, horizon), h("button.primary", "Work out the risk")),
    reply.element,
  );

  function show(latest, perYear, assets) {
    if (assets.join() !== [...weights.keys()].join()) {
      const first = weights.size ? null : Number((100 / assets.length).toFixed(2));
      const input = (asset) => weights.get(asset) ?? persistValue(numberInput(first), model, "holding", asset);
      weights = new Map(assets.map((asset) => [asset, input(asset)]));
      fill(holdings, [...weights].map(([asset, input]) => field(`${asset}, %`, input)));
    }
    [answer, bar, horizon.max] = [latest, barName(perYear), horizonOf(perYear)];
    fill(unit, `${capitalised(bar)}s ahead`);
    return reply.run();
  }

  return { element, show };
}
