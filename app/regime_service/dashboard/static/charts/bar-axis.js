// The time axis of intraday bars. Each bar has the same width, so nights and weekends leave no gaps.

import { toLocalTime } from "../ui/bar-times.js";
import { day, daysBetween } from "../ui/format.js";
import { positionOf } from "./viewport.js";

const TICK_COUNT = 6;
const MAX_DAYS_WITH_TIMES = 7;
const MAX_DAYS_WITHOUT_YEAR = 200;

/**
 * Builds an axis with the interface of `timeAxis`, for the bars from `from` to `to` inclusive.
 * @param {string[]} timestamps
 * @param {{ from: number, to: number }} viewport
 */
export function buildBarAxis(timestamps, { from, to }) {
  const barCount = to - from + 1;
  const dayCount = daysBetween(timestamps[from], timestamps[to]);

  /** @param {number} index */
  function formatTick(index) {
    const { date, time } = toLocalTime(timestamps[index]);
    const [dayOfMonth, month, year] = day(date).split("\u00a0");
    if (dayCount > MAX_DAYS_WITHOUT_YEAR) return `${month} ${year}`;
    return `${dayOfMonth} ${month}${dayCount > MAX_DAYS_WITH_TIMES ? "" : ` ${time}`}`;
  }

  const offsets = Array.from({ length: TICK_COUNT }, (_, tick) => Math.floor((tick * barCount) / TICK_COUNT));
  return {
    /** @param {string} time Any time after the last bar is at that bar's right edge. */
    place: (time) =>
      (positionOf(timestamps, time) + Number(time > timestamps[timestamps.length - 1]) - from) / barCount,
    /** @param {number} fraction */
    dateAt: (fraction) => timestamps[Math.min(from + Math.floor(fraction * barCount), to)],
    ticks: offsets.map((offset) => [offset / barCount, formatTick(from + offset)]),
  };
}
