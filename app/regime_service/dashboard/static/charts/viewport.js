// Which bars of a timeline are in view. A viewport is `{ from, to }`: positions, both included.

import { daysAfter } from "../ui/format.js";

const FEWEST_BARS = 10;
export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

/** The position of the last bar on or before a date, or else of the first bar. */
export function positionOf(dates, date, toDate = String) {
  let [low, high] = [0, dates.length - 1];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (toDate(dates[middle]) <= date) low = middle;
    else high = middle - 1;
  }
  return low;
}

export function lastYears(dates, years) {
  const from = years === Infinity ? 0 : positionOf(dates, daysAfter(dates.at(-1), -365.25 * years));
  return { from, to: dates.length - 1 };
}

/** `size` bars from `start`, moved and stretched as far as is needed to fit the timeline. */
export function fitted(dates, start, size) {
  const bars = clamp(Math.round(size), Math.min(FEWEST_BARS, dates.length), dates.length);
  const from = clamp(Math.round(start), 0, dates.length - bars);
  return { from, to: from + bars - 1 };
}

/** Widened by `factor`, or narrowed by one below 1, with the bar at `pivot` staying where it is. */
export function zoomed(dates, { from, to }, factor, pivot) {
  const size = Math.max(FEWEST_BARS, (to - from + 1) * factor);
  return fitted(dates, pivot - ((pivot - from) * (size - 1)) / (to - from), size);
}

/** Moved just far enough to show a position. */
export function including(dates, { from, to }, position) {
  return fitted(dates, clamp(from, position - (to - from), position), to - from + 1);
}
