// An axis is `{ place(value), ticks }`. Places run from 0 to 1, and each tick is `[place, text]`.

import { day, daysAfter, daysBetween } from "../ui/format.js";
import { positionOf } from "./viewport.js";

const MOST_STEPS = 8;
const decade = (value) => Math.floor(Math.log10(value));
const times = (length, make) => Array.from({ length }, (_, n) => make(n));

/** Round values that cover `low` to `high` in no more than about `most` steps. */
export function evenTicks(low, high, most = MOST_STEPS) {
  const rough = (high - low) / most;
  const step = [1, 2, 5, 10].map((multiple) => multiple * 10 ** decade(rough)).find((size) => size >= rough);
  return times(most + 2, (n) => (Math.floor(low / step) + n) * step);
}

function logTicks(low, high) {
  if (high / low < 8) return evenTicks(low, high);
  const multiples = high / low > 1e4 ? [1] : [1, 2, 5];
  return times(decade(high) - decade(low) + 1, (n) => multiples.map((one) => one * 10 ** (decade(low) + n))).flat();
}

function axis(scale, low, high, values, text) {
  const [start, length] = [scale(low), scale(high) - scale(low)];
  const place = (value) => (scale(value) - start) / length;
  return { place, ticks: values.map((value) => [place(value), text(value)]).filter(([at]) => at >= 0 && at <= 1) };
}

export function tickText(value) {
  const notation = Math.abs(value) >= 1e6 ? "compact" : value && Math.abs(value) < 1e-4 ? "scientific" : "standard";
  return value.toLocaleString("en", { maximumSignificantDigits: 6, notation }).replace("-", "−");
}

export const linearAxis = (low, high, text = tickText, most = MOST_STEPS) =>
  axis(Number, low, high, evenTicks(low, high, most), text);

export const SHARES = linearAxis(0, 1, (share) => `${100 * share}%`, 2);

function withRoom(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const room = 0.05 * (high - low || Math.abs(high) || 1);
  return [low - room, high + room];
}

export const levelAxis = (values, text, most) => linearAxis(...withRoom(values), text, most);

export function priceAxis(prices) {
  const [low, high] = withRoom(prices.map(Math.log)).map(Math.exp);
  return axis(Math.log, low, high, logTicks(low, high), tickText);
}

/** Round dates, each with its text. */
function dateTicks(first, last) {
  const length = daysBetween(first, last);
  const days = [1, 2, 7, 14].find((step) => length / step <= 6);
  const months = [1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 6000].find((step) => length / 30.44 / step <= MOST_STEPS);
  const passed = Math.floor((12 * first.slice(0, 4) + (first.slice(5, 7) - 1)) / months);
  const monthStart = (month) => `${Math.floor(month / 12)}-${String((month % 12) + 1).padStart(2, "0")}-01`;
  const nth = (n) => (days ? daysAfter(first, n * days) : monthStart((passed + n + 1) * months));
  const text = (date) => day(date).split("\u00a0").slice(days ? 0 : months < 12 ? 1 : 2).join(" ");
  return times(MOST_STEPS + 1, nth).flatMap((date) => (date >= first && date <= last ? [[date, text(date)]] : []));
}

export function timeAxis(first, last) {
  const [start, length] = [Date.parse(first), Date.parse(last) - Date.parse(first)];
  const place = (date) => (Date.parse(date) - start) / length;
  const dateAt = (at) => new Date(start + at * length).toISOString();
  return { place, dateAt, ticks: dateTicks(first, last).map(([date, text]) => [place(date), text]) };
}

/** The ticks of a chart that gives each of `dates` a column of the same width. */
export const columnTicks = (dates) =>
  dateTicks(dates[0], dates.at(-1)).map(([date, text]) => [(positionOf(dates, date) + 0.5) / dates.length, text]);
