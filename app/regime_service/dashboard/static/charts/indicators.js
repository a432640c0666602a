// The strips of the history chart for what only some models estimate: recession horizons, and a correlation.

import { h } from "../ui/dom.js";
import { chance, number } from "../ui/format.js";
import { regimeName } from "../ui/regimes.js";
import { levelAxis, SHARES, tickText } from "./axes.js";
import { line, plot } from "./plot.js";
import { extremes } from "./thinning.js";
import { datesInView } from "./timeline.js";

/**
 * @typedef {{ dates: string[], first: number, states: string[], indicators: Record<string, (number | null)[]> }} Timeline
 * @typedef {object} Strip
 * @property {(timeline: Timeline) => string} getTitle
 * @property {{ column: string, label: string, colour: string }[]} lines
 * @property {(values: number[]) => { place: (value: number) => number, ticks: unknown[] }} buildAxis
 * @property {(value: number | null) => string} format
 */

/** @type {Strip[]} */
const STRIPS = [
  {
    getTitle: ({ states }) => `Chance of ${regimeName(states[states.length - 1]).toLowerCase()} within`,
    lines: [
      { column: "stress_within_3_months", label: "3 months", colour: "var(--stress)" },
      { column: "stress_within_6_months", label: "6 months", colour: "var(--elevated-dark)" },
      { column: "stress_within_12_months", label: "12 months", colour: "var(--fan)" },
    ],
    buildAxis: () => SHARES,
    format: chance,
  },
  {
    getTitle: () => "Mean correlation between the assets",
    lines: [{ column: "next_correlation", label: "forecast", colour: "var(--fan)" }],
    buildAxis: (values) => levelAxis([0, ...values], tickText, 4),
    format: (value) => number(value, 2),
  },
];

/**
 * Builds a strip for each group of `timeline.indicators`. `showValues(index)` writes the values at `dates[index]`.
 * @param {Timeline} timeline
 * @param {{ from: number, to: number }} viewport
 */
export function buildIndicatorStrips(timeline, viewport) {
  const xAxis = datesInView(timeline, viewport);
  return STRIPS.filter(({ lines }) => lines[0].column in timeline.indicators).map((strip) => {
    const series = strip.lines.map(({ column }) => {
      const values = timeline.dates.map((_, index) => timeline.indicators[column][index - timeline.first] ?? NaN);
      return { values, indices: extremes(values, viewport.from, viewport.to), readout: h("b") };
    });
    const yAxis = strip.buildAxis(
      series.flatMap(({ values, indices }) => indices.map((index) => values[index])).filter(Number.isFinite),
    );
    const paths = series.map(({ values, indices }, lineIndex) =>
      line(
        indices.map((index) => [xAxis.place(timeline.dates[index]), yAxis.place(values[index])]),
        strip.lines[lineIndex].colour,
      ),
    );
    const legend = strip.lines.map(({ label, colour }, index) =>
      h("span", h("span.stroke", { style: { background: colour } }), `${label} `, series[index].readout),
    );
    const title = strip.getTitle(timeline);
    return {
      element: h(
        "div.strip.indicator",
        { role: "group", "aria-label": title },
        h("p.note.row", title, legend),
        plot({ label: title, title: null, below: xAxis.ticks, left: yAxis.ticks }, paths.toReversed()),
      ),
      /** @param {number} index */
      showValues(index) {
        for (const { values, readout } of series)
          readout.textContent = strip.format(Number.isFinite(values[index]) ? values[index] : null);
      },
    };
  });
}
