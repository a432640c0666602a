// Where the price and the regime may go.

import { levelAxis, linearAxis, tickText } from "../charts/axes.js";
import { area, faded, line, plot } from "../charts/plot.js";
import { clamp } from "../charts/viewport.js";
import { h } from "../ui/dom.js";
import { barName, capitalised, chance, change, day, isIntradayFrequency, loss, move } from "../ui/format.js";
import { card, note, table } from "../ui/pieces.js";
import { byRisk, regimeLabel, regimeName } from "../ui/regimes.js";

const BANDS = [
  { low: "25%", high: "75%", name: "50%", opacity: 0.3 },
  { low: "5%", high: "95%", name: "90%", opacity: 0.17 },
  { low: "1%", high: "99%", name: "98%", opacity: 0.09 },
];

/** Bars in a quarter, or in about a day of intraday bars, which is as far as the page looks ahead. */
export const horizonOf = (perYear) =>
  Math.round(isIntradayFrequency(perYear) ? clamp(perYear / 252, 12, 200) : Math.max(1, perYear / 4));

export function forecastPanel(forecast, perYear, by) {
  const ahead = `${capitalised(barName(perYear))}s ahead`;
  return card(
    "Forecast",
    `From the close of ${day(forecast.as_of)}, taking the fitted model as true.`,
    h("div.halves", fan(forecast, ahead, by), outlooks(forecast, ahead, perYear, by)),
  );
}

function fan({ steps, horizon }, ahead, by) {
  const [subject, scale, unit] = by === "level" ? ["Change in level", 1, ""] : ["Change in price", 100, "%"];
  const path = (quantile) => [0, ...steps.map((step) => scale * change(step.quantiles[quantile], by))];
  const x = linearAxis(0, horizon, tickText, Math.min(horizon, 7));
  const y = levelAxis([...path("1%"), ...path("99%")], (tick) => (tick > 0 ? "+" : "") + tickText(tick) + unit);
  const points = (quantile) => path(quantile).map((value, bars) => [x.place(bars), y.place(value)]);
  const swatch = (band, at) => {
    const opacity = BANDS.slice(at).reduce((total, layer) => total + layer.opacity, 0);
    return h("span", h("span.swatch", { style: { opacity } }), band.name);
  };
  return h(
    "div.fan",
    h("p.note.row", subject, h("span.row", BANDS.map(swatch), "likely")),
    plot(
      { label: subject, below: x.ticks, left: y.ticks },
      BANDS.map(({ low, high, opacity }) => area(points(high), points(low), faded("var(--fan)", opacity))),
      line(points("50%"), "var(--ink)", 1.5),
    ),
    h("small", ahead),
  );
}

function outlooks(forecast, ahead, perYear, by) {
  const intermediate = isIntradayFrequency(perYear)
    ? [forecast.horizon / 4, forecast.horizon / 2]
    : [perYear > 300 ? 7 : perYear / 52, perYear / 12];
  const lengths = [1, ...intermediate, forecast.horizon];
  const horizons = [...new Set(lengths.map((bars) => Math.max(1, Math.round(bars))))];
  const states = Object.keys(forecast.probabilities);
  const row = (title, figure) => [title, ...horizons.map((horizon) => figure(forecast.steps[horizon - 1]))];
  const rows = [
    ...states.map((state) => row(regimeLabel(state, states, by), (step) => chance(step.probabilities[state]))),
    row(`${regimeName(byRisk(states, by).at(-1))} at some point`, (step) => chance(step.stress_probability)),
    row("Volatility over the period", (step) => move(step.volatility, by)),
    row("Value at risk, 1 in 100", (step) => loss(step.value_at_risk["1%"], by)),
    row("Expected shortfall beyond it", (step) => loss(step.expected_shortfall["1%"], by)),
  ];
  return h(
    "div.stack",
    table("Forecast by horizon", [ahead, ...horizons.map(String)], rows),
    note(by === "level" ? "Losses are falls, in its own units." : "Losses are shares of the position’s value."),
  );
}
