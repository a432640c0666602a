// Prices shaded by regime, the regimes' probabilities, and each input, all on the same dates.
// `from` and `to` are the positions of the first and last bars in view.

import { isTimestamp } from "../ui/bar-times.js";
import { capitalised, day, daysAfter, daysBetween } from "../ui/format.js";
import { byRisk, look, regimeColour } from "../ui/regimes.js";
import { SHARES, levelAxis, priceAxis, tickText, timeAxis } from "./axes.js";
import { buildBarAxis } from "./bar-axis.js";
import { area, dots, faded, line, plot, stacked, steps } from "./plot.js";
import { COLUMNS, buckets, extremes, mean } from "./thinning.js";

// On a light page and a dark one. Each stands further from the page than the last, so hue is not the only cue.
const SHADES = { calm: [0.09, 0.07], elevated: [0.3, 0.18], stress: [0.38, 0.6] };

/** The date at which a position's shading begins. One past the last bar lies a usual gap beyond it. */
const edge = ({ dates }, position) =>
  dates[position] ?? daysAfter(dates.at(-1), Math.max(1, daysBetween(dates[0], dates.at(-1)) / dates.length));

export const datesInView = (timeline, { from, to }) =>
  isTimestamp(timeline.dates[0]) ? buildBarAxis(timeline.dates, { from, to }) : timeAxis(timeline.dates[from], edge(timeline, to + 1));

/** `shading` is `regime` or `signal`. */
export function timelinePlots(timeline, shading, viewport, by) {
  const [{ dates, close, first, states }, { from, to }] = [timeline, viewport];
  const [x, kept] = [datesInView(timeline, viewport), extremes(close, from, to)];
  // A price below zero, as crude oil's once was, has no place on a log scale.
  const isLog = by !== "level" && kept.every((at) => close[at] > 0);
  const title = close[0] === null ? capitalised(shading) : isLog ? "Price, log scale" : by === "level" ? "Level" : "Price";
  const hasPrice = close[0] !== null;
  const y = (isLog ? priceAxis : levelAxis)(kept.map((at) => close[at]));
  const point = (at) => [x.place(dates[at]), y.place(close[at])];
  const answered = [Math.max(from - first, 0), Math.min(to - first, timeline.regime.length - 1)];
  const place = (row) => x.place(edge(timeline, first + row));
  const hasAnswers = answered[0] <= answered[1];
  return [
    plot(
      { title, label: `${title}, ${day(dates[from])} to ${day(dates[to])}`, left: hasPrice ? y.ticks : [] },
      hasAnswers && shades(states, by, timeline[shading], place, ...answered),
      hasPrice && line(kept.map(point), "var(--ink)"),
      dots(timeline.doubted.filter((at) => at >= from && at <= to).map(point), "var(--past)"),
    ),
    plot(
      { title: "Probability of each regime", below: x.ticks, left: SHARES.ticks },
      hasAnswers && probabilities(timeline, by, place, ...answered),
    ),
  ];
}

// A close's answer is shaded from that close onwards: shading the move that led to it would look like foresight.
function shades(states, by, labels, place, from, to) {
  const turns = [];
  for (let at = from; at <= to; at++) if (at === from || labels[at] !== labels[at - 1]) turns.push(at);
  const edges = [...turns, to + 1].map(place);
  return states.map((state, label) => {
    const colours = SHADES[look(state, states, by)].map((opacity) => faded(regimeColour(state, states, by), opacity));
    const holds = turns.map((at) => Number(labels[at] === label));
    return area(steps(edges, holds), [[edges[0], 0], [edges.at(-1), 0]], `light-dark(${colours})`);
  });
}

// Stacked with the worst at the bottom, where its height is easiest to read.
function probabilities({ states, probabilities: chances }, by, place, from, to) {
  const runs = buckets(from, to, COLUMNS / 2);
  const layers = byRisk(states, by).map((state, rank) => ({
    colour: faded(regimeColour(state, states, by), rank ? 0.9 : 0.4),
    shares: runs.map((run) => mean(chances[states.indexOf(state)], ...run)),
  }));
  return stacked([...runs.map(([start]) => start), to + 1].map(place), layers.reverse());
}

export function inputPlot(timeline, name, viewport) {
  const values = timeline.inputs[name].map((value) => value ?? NaN);
  const [x, kept] = [datesInView(timeline, viewport), extremes(values, viewport.from, viewport.to)];
  const known = kept.map((at) => values[at]).filter(Number.isFinite);
  const y = levelAxis(known.length ? known : [0], tickText, 4);
  const edges = [...kept, viewport.to + 1].map((at) => x.place(edge(timeline, at)));
  return plot({ label: name, left: y.ticks }, line(steps(edges, kept.map((at) => y.place(values[at]))), "var(--fan)"));
}
