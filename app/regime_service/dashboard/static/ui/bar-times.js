// The times of intraday bars. The API gives each bar's end in UTC, and a model's page shows it in the market's zone.

/** @type {Map<string, Intl.DateTimeFormat>} */
const formatsByZone = new Map();
let pageZone = "UTC";

/**
 * Sets the default zone of the functions below.
 * @param {string | null} [zone]
 */
export function setPageZone(zone) {
  pageZone = zone ?? "UTC";
}

/** @type {(time: string) => boolean} */
export const isTimestamp = (time) => time.includes("T");

/**
 * Returns the local date (YYYY-MM-DD), time of day and zone abbreviation of `timestamp`.
 * @param {string} timestamp
 * @param {string} timeZone
 */
export function toLocalTime(timestamp, timeZone = pageZone) {
  const format =
    formatsByZone.get(timeZone) ??
    new Intl.DateTimeFormat("en-US", {
      timeZone,
      year: "numeric",
      month: "2-digit",
      day: "2-digit",
      hour: "2-digit",
      minute: "2-digit",
      hourCycle: "h23",
      timeZoneName: "short",
    });
  formatsByZone.set(timeZone, format);
  const parts = Object.fromEntries(format.formatToParts(new Date(timestamp)).map(({ type, value }) => [type, value]));
  return {
    date: `${parts.year}-${parts.month}-${parts.day}`,
    time: `${parts.hour}:${parts.minute}`,
    zone: parts.timeZoneName,
  };
}

/** @type {(time: string) => string} */
export const toLocalDate = (time) => (isTimestamp(time) ? toLocalTime(time).date : time);
