// The scores of the forecasts that a model has published, and its alert.

import { h } from "../ui/dom.js";
import { count, day, number, percent } from "../ui/format.js";
import { annotated, badge, card, findings, note, notice, table } from "../ui/pieces.js";
import { formatNotes } from "../ui/words.js";

const TITLE = "Live monitoring";

/** @type {Record<string, string>} */
const TEST_TITLES = {
  high_volatility: "Moves are larger than forecast",
  frequent_breaches: "Losses exceed the value at risk too often",
  low_volatility: "Moves are smaller than forecast",
};

/**
 * @typedef {object} Accuracy
 * @property {number} forecast_count
 * @property {number} breach_count
 * @property {number | null} breach_rate
 * @property {number | null} qlike
 * @property {number | null} baseline_qlike
 * @typedef {Accuracy & { alert: string | null, alert_levels: Record<string, number>, start: string | null,
 *   end: string | null, rolling: Record<string, Accuracy> }} Monitoring
 */

/**
 * Builds the notice for the top of the page, or returns null without an alert.
 * @param {Monitoring | null} monitoring
 */
export function buildAlertNotice(monitoring) {
  if (!monitoring?.alert) return null;
  const advice = `The published risk forecasts have stopped matching the market. See “${TITLE}” below.`;
  return notice("caution", `Monitoring alert: ${TEST_TITLES[monitoring.alert].toLowerCase()}`, advice);
}

/** @type {(title: string, accuracy: Accuracy) => unknown[]} */
const buildAccuracyRow = (title, accuracy) => [
  title,
  annotated(number(accuracy.breach_count), percent(accuracy.breach_rate)),
  number(accuracy.qlike, 3),
  number(accuracy.baseline_qlike, 3),
];

/**
 * Builds the panel from the response of `GET …/monitoring`.
 * @param {Monitoring} monitoring
 * @param {string} bar The name of one bar.
 */
export function buildMonitoringPanel(monitoring, bar) {
  const { forecast_count: forecastCount, alert } = monitoring;
  if (!forecastCount)
    return card(
      TITLE,
      `Nothing is scored yet. Each published forecast is scored when the next ${bar}’s price arrives.`,
    );
  const meters = Object.entries(monitoring.alert_levels).map(([test, level]) => [
    h("span", TEST_TITLES[test]),
    h(
      "span.track",
      h("span", { style: { width: `${100 * level}%`, background: `var(--${test === alert ? "stress" : "fan"})` } }),
    ),
    h("b", percent(level, 0)),
  ]);
  const windows = Object.entries(monitoring.rolling).filter(([, recent]) => recent.forecast_count < forecastCount);
  const headings = [
    "Forecasts",
    ["Breaches", "1% expected"],
    ["Model’s error", "QLIKE"],
    ["Simple average’s", "QLIKE"],
  ];
  return card(
    TITLE,
    `What this model really published: ${count(forecastCount, "forecast")} of the next ${bar}, from
      ${day(monitoring.start)} to ${day(monitoring.end)}.`,
    h("div", alert ? badge("failed", "Alert") : badge("ok", "No alert")),
    findings(formatNotes(monitoring, "findings")),
    h(
      "div.halves",
      h(
        "div.stack",
        h("h3", "Evidence for an alert"),
        h("div.odds.alert-levels", meters),
        note("An alert is raised at 100%, and cleared below 50%. These are not probabilities."),
      ),
      h(
        "div.stack",
        table("Live scores", headings, [
          ...windows.map(([size, recent]) => buildAccuracyRow(`Latest ${size}`, recent)),
          buildAccuracyRow(`All ${number(forecastCount)}`, monitoring),
        ]),
        note(`A breach is a loss beyond the 1% value at risk. QLIKE is the error in forecast volatility, and lower is
          better. The simple average is RiskMetrics’ EWMA of past moves.`),
      ),
    ),
  );
}
