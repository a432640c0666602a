// Figures and dates as people read them. A trading day has no time zone; an instant is shown in the reader's.

import { isTimestamp, toLocalTime } from "./bar-times.js";

export const DAY_MS = 86_400_000;
const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const NOTHING = "–";

export function number(value, digits = 0, signed = false) {
  if (value == null) return NOTHING;
  const size = Math.abs(value).toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
  if (!/[1-9]/.test(size)) return size;
  return (value < 0 ? "−" : signed ? "+" : "") + size;
}

export const percent = (share, digits = 1, signed = false) =>
  share == null ? NOTHING : `${number(100 * share, digits, signed)}%`;

/** A value of a spread or rate, or a change in one. */
export const inUnits = (value, signed = false) =>
  number(value, Math.min(Math.max(2 - Math.floor(Math.log10(Math.abs(value) || 1)), 0), 12), signed);

/** A return or its volatility: in percent, or in its own units for a model `by` level. */
export const move = (value, by, digits = 1, signed = false) =>
  by === "level" ? inUnits(value, signed) : percent(value, digits, signed);

/** What a log return does to a price. A level's return is already its change. */
export const change = (logReturn, by) => (by === "level" ? logReturn : Math.expm1(logReturn));

/** The change in price that a loss in log terms is, as a positive figure. */
export const loss = (logLoss, by, digits) => move(-change(-logLoss, by), by, digits);

/** A probability, never rounded to a certainty that it is not. */
export function chance(p) {
  if (p != null && p < 0.001) return "<0.1%";
  return p > 0.999 ? ">99.9%" : percent(p);
}

export function price(value) {
  return Math.abs(value) >= 10
    ? number(value, 2)
    : value.toLocaleString("en", { minimumSignificantDigits: 4, maximumSignificantDigits: 5 }).replace("-", "−");
}

export const count = (n, thing) => `${number(n)}\u00a0${thing}${number(n) === "1" ? "" : "s"}`;

/** A bar's date or, for an intraday bar, its end in `timeZone`, which defaults to the page's. */
export function formatBarTime(iso, timeZone) {
  if (!isTimestamp(iso)) return day(iso);
  const { date, time, zone } = toLocalTime(iso, timeZone);
  return `${day(date)}, ${time}\u00a0${zone}`;
}

export function day(iso) {
  if (iso && isTimestamp(iso)) return formatBarTime(iso);
  return iso ? [Number(iso.slice(8, 10)), MONTHS[iso.slice(5, 7) - 1], iso.slice(0, 4)].join("\u00a0") : NOTHING;
}

export function instant(when, hasSeconds = false) {
  const options = { day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit" };
  return new Date(when).toLocaleString("en-GB", { ...options, second: hasSeconds ? "2-digit" : undefined, timeZoneName: "short" });
}

export const daysBetween = (from, to) => Math.round((Date.parse(to) - Date.parse(from)) / DAY_MS);

export const daysAfter = (date, days) => new Date(Date.parse(date) + days * DAY_MS).toISOString().slice(0, 10);

/** A length of calendar time, in the unit that suits it. */
export function span(days) {
  if (days < 1 / 24) return count(Math.max(1, days * 1440), "minute");
  if (days < 1) return count(days * 24, "hour");
  if (days < 100) return count(days, "day");
  return days < 730 ? count(days / 30.44, "month") : count(days / 365.25, "year");
}

/** Calendar days in the current regime, counting its first and its last. */
export const daysInRegime = ({ regime_since: since, as_of: asOf }) =>
  (Date.parse(asOf) - Date.parse(since)) / DAY_MS + (isTimestamp(asOf) ? 0 : 1);

export const formatRegimeAge = (answer) => (daysInRegime(answer) ? span(daysInRegime(answer)) : count(1, "bar"));

export const isIntradayFrequency = (perYear) => perYear > 366;

const BARS = { 1: "year", 4: "quarter", 12: "month", 52: "week", 365: "day" };

/** What one bar is called, from the number of them in a year. */
export const barName = (perYear) => BARS[perYear] ?? (perYear > 200 && !isIntradayFrequency(perYear) ? "trading day" : "bar");

/** Of an answer or a scenario whose signal is held above its regime. */
export const heldFor = ({ quiet_bars_left: bars }, bar) =>
  bars > 0 && `It eases after ${count(bars, `more quiet ${bar}`)}`;

export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

export const alphabetically = new Intl.Collator("en", { numeric: true }).compare;

/** What was typed with commas between. */
export const commaSeparated = (text) => text.split(",").map((one) => one.trim()).filter(Boolean);
