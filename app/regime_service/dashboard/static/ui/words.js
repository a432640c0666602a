// Plain words for the API's names. A name that is not listed is shown as it is.

import { capitalised, day, price } from "./format.js";
import { KINDS } from "./kinds.js";

const FEATURES = new Map([
  ["return", "Return"],
  ["bar_range", "Trading range"],
  ["missed_bars", "Bars missed"],
  ["weekday", "Day of the week"],
  ["fast_range", "Recent trading range"],
  ["slow_range", "Usual size of moves"],
  ["drift", "Recent direction"],
  ["downside_deviation", "Size of recent falls"],
  ["fast_sortino", "Recent return for its risk"],
  ["slow_sortino", "Longer return for its risk"],
  ["scaled_return", "Return for its risk"],
  ["comovement", "How the assets moved"],
  ["mean_square", "Size of the assets’ moves"],
  ["asset_count", "Assets with a price"],
  ["downside_variance", "Recent falls"],
  ["upside_variance", "Recent rises"],
  ["intraday_volatility", "Volatility within the day"],
  ["close", "Level"],
  ["prices", "Prices"],
  ["ted", "TED spread"],
  ["term_10y2y", "10-year less 2-year yield"],
  ["term_10y3m", "10-year less 3-month yield"],
  ["high_yield", "High-yield bonds"],
  ["vix", "VIX"],
]);

const NORMALIZATIONS = ["standardized", "trend_gap", "smoothed"];

export const SORTINGS = new Map([
  ["volatility", "Volatility: calm to stress"],
  ["trend", "Trend: bear or bull"],
  ["level", "Level of a spread or rate"],
  ["correlation", "Correlation between the assets"],
  ["cycle", "Business cycle"],
  ["quadrant", "Growth and inflation"],
  ["cluster", "Clusters"],
]);

/** Of a recipe or a spec. */
export const modelName = ({ kind, by }) => (KINDS.get(kind) ?? kind) + (by === "volatility" ? "" : `, by ${by}`);

/** `ted:level` and `return:lag_1` are named for their series, then for what is read of it. */
export function featureName(feature) {
  const [series, ...parts] = feature.split(":");
  const words = parts.filter((part) => !NORMALIZATIONS.includes(part)).map((part) => part.replace(/^lag_(\d+)$/, "$1 earlier").replace("log_level", "level"));
  return [FEATURES.get(series) ?? series, ...words]
    .join(", ")
    .replaceAll("log_return", "return")
    .replaceAll("scaled_", "");
}

export const describeBars = ({ bar, timezone }) =>
  bar && bar !== "1d" && `${bar} bars, timed by their end${timezone ? ` in ${timezone}` : ""}`;

export function sourceName({ prices, column, assets, series }) {
  if (series) return `A panel of ${Object.keys(series).length} series`;
  const source = prices.replace("dataset:", "dataset ");
  if (!assets) return column ? `${source} · ${column}` : source;
  if (assets === "all") return `A basket from ${source}`;
  return `A basket of ${assets.length > 5 ? `${assets.length} assets` : assets.join(", ").replaceAll("yahoo:", "")}`;
}

export const TRANSFORMS = new Map([
  ["change", "Its change"],
  ["log_return", "Its return"],
  ["level", "Its level"],
  ["log_level", "The log of its level"],
  ["scaled_change", "Its change, against its usual one"],
  ["smoothed_range", "The size of its recent changes"],
  ["trend", "Its distance from its average"],
  ["second_change", "The change in its change"],
  ["log_return_change", "The change in its log return"],
  ["percent_return_change", "The change in its simple return"],
]);

export const SCHEDULES = new Map([
  ["yearly", "Yearly"],
  ["half_yearly", "Every half year"],
  ["quarterly", "Quarterly"],
  ["monthly", "Monthly"],
  ["weekly", "Weekly"],
]);

const SETTINGS = { states: "Regimes", by: "Criterion", names: "Labels", historical: "Historical data", kind: "Model type" };
export const settingName = (name) => SETTINGS[name] ?? capitalised(name.replaceAll("_", " "));

/** One field of a spec, in words. */
export function settingValue(name, value) {
  if (value == null) return "the default";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "object") return (name === "kind" && KINDS.get(value)) || String(value);
  if (Array.isArray(value)) return value.join(", ") || "none";
  const stated = Object.entries(value).filter(([, one]) => one != null);
  const input = ([key, { source, column, transform, lag }]) =>
    `${featureName(key)} (${[source, column, transform, lag != null && `lag ${lag}`].filter(Boolean).join(", ")})`;
  return stated.map(name === "inputs" ? input : (pair) => pair.join(" ").replaceAll("_", " ")).join(", ") || "none";
}

export const ORDERS = { dmy: "Day, month, year", mdy: "Month, day, year", ymd: "Year, month, day" };
export const DECIMALS = { point: "Point, as in 1,234.5", comma: "Comma, as in 1.234,5" };
export const FILE_OPTIONS = {
  column: { label: "Column" },
  ticker: { label: "Ticker" },
  date_column: { label: "Date column" },
  date_order: { label: "Order of dates", values: ORDERS },
  dated: { label: "Weeks and months are dated", values: { start: "At their start", end: "At their end" } },
  repeats: { label: "Where rows disagree", values: { first: "Keep the first", last: "Keep the last" } },
  decimal: { label: "Decimal mark", values: DECIMALS },
  sheet: { label: "Sheet" },
  table: { label: "Table" },
  encoding: { label: "Text encoding" },
  returns: {
    label: "Returns rather than prices",
    values: {
      percent: "In percent: 1 is +1%",
      fraction: "As fractions: 0.01 is +1%",
      gross: "Gross: 1.01 is +1%",
      gross_percent: "Gross, in percent: 101 is +1%",
    },
  },
  timezone: {
    label: "Time zone",
    hint: "Of the file’s timestamps, such as Asia/Singapore.",
    suggestions: ["UTC", ...Intl.supportedValuesOf("timeZone")],
  },
  bar: {
    label: "Bar length",
    hint: "From 1min to 1d. Without it, intraday rows become daily bars.",
    suggestions: ["1min", "5min", "15min", "30min", "1h", "4h", "1d"],
  },
  day_end: { label: "Trading day ends at", hint: "Such as 17:00, or 17:00 America/New_York." },
};

// The form control for each remedy option. Other remedies are buttons, or do not apply to the page.
const CONTROLS = { ...FILE_OPTIONS, by: { label: "Criterion", values: Object.fromEntries(SORTINGS) } };

function formatRemedy({ option, condition, value }) {
  const { label, values } = CONTROLS[option];
  return `${condition}, ${values?.[value] ? `set “${label}” to “${values[value]}”` : `use “${label}”`}.`;
}

// In the units of the backtest form, where the API takes fractions.
const BACKTEST_LIMITS = {
  cost: "The cost must be from 0 to 1,000 basis points.",
  cash: "Cash must earn at least −10%, and under 100%, a year.",
  delay: "The delay must be a whole number of closes from 0 to 1,000.",
};

// The page's own text, by code, for messages whose `cause` names API parameters or spec fields.
const MESSAGES = {
  incomplete_range: ({ missing }) => `Enter the ${missing} so far too, or leave both the high and the low empty.`,
  invalid_range: ({ high, low }) =>
    `The high is ${price(high)} and the low is ${price(low)}. Both must be prices, and the low cannot be higher.`,
  scenario_out_of_bounds: ({ value }) => `${price(value)} is not a possible close.`,
  stale_dataset: ({ last_date: lastDate }) => `The rows end on ${day(lastDate)}, so their models are stale.`,
  prices_overdue: ({ last_date: lastDate }) => `The prices end on ${day(lastDate)}, and the next one is overdue.`,
  version_held: ({ version }) => `Version ${version} is pending approval.`,
  invalid_backtest_option: ({ parameter }) => BACKTEST_LIMITS[parameter],
  weight_out_of_range: () => "Each weight must be from −1,000% to 1,000%.",
  no_asset_weights: () => "Enter a weight for at least one asset.",
  non_finite_weights: ({ assets }) => `The weight of ${assets.join(", ")} is too large.`,
  resource_changed: () => "It was changed elsewhere after you saw it, so nothing was done. Look at it again first.",
  resource_absent: () => "It was removed elsewhere, so nothing was done.",
  resource_exists: () => "That name has just been taken, so nothing was done.",
};

function formatMessage({ code, cause, fields, remedies }) {
  const advice = remedies.filter(({ option }) => option in CONTROLS).map(formatRemedy);
  return [MESSAGES[code]?.(fields) ?? cause, ...advice].join(" ");
}

/** The messages in `response[field]`, worded for the page from its `note_details`. Always an array. */
export const formatNotes = (response, field) =>
  response.note_details?.[field]?.map(formatMessage) ?? [response[field] ?? []].flat();

/** The message in `response[field]`, or `undefined` if it is null. */
export const formatNote = (response, field) => formatNotes(response, field)[0];

const NAME_RULE = "Use letters, digits, dots, dashes and underscores, and begin with a letter or a digit.";
const LABEL_RULE = "Use up to 32 letters, digits, spaces and dashes, and begin with a letter.";
const NAME_RULES_BY_FIELD = { name: NAME_RULE, models: NAME_RULE, inputs: NAME_RULE, names: LABEL_RULE };
const FIELD_LABELS = { by: CONTROLS.by.label, timezone: "Time zone", day_end: CONTROLS.day_end.label, prices: "Source", url: "Address" };

// The text for each pydantic error type. Any other code is one of the service's checks, which has its own sentence.
const FIELD_MESSAGES = {
  missing: () => "this is required.",
  string_pattern_mismatch: ({ location, value }) =>
    location[0] in NAME_RULES_BY_FIELD
      ? `“${value}” is not a valid name. ${NAME_RULES_BY_FIELD[location[0]]}`
      : `“${value}” has a character that is not allowed here.`,
  string_too_long: ({ fields }) => `use at most ${fields.max_length} characters.`,
  too_long: ({ fields }) => `give at most ${fields.max_length}.`,
  too_short: ({ fields }) => `give at least ${fields.min_length}.`,
  greater_than: ({ fields }) => `this must be more than ${fields.gt}.`,
  greater_than_equal: ({ fields }) => `this must be at least ${fields.ge}.`,
  less_than: ({ fields }) => `this must be less than ${fields.lt}.`,
  less_than_equal: ({ fields }) => `this must be at most ${fields.le}.`,
  int_type: () => "enter a whole number.",
  int_from_float: () => "enter a whole number.",
  float_type: () => "enter a number.",
  literal_error: ({ value }) => `“${value}” is not one of the choices.`,
};

function formatFieldError(error) {
  const [name, ...keys] = error.location.filter((part) => typeof part === "string" && part !== "[key]");
  const text = FIELD_MESSAGES[error.code]?.(error) ?? `${error.message}.`;
  return name ? `${[FIELD_LABELS[name] ?? settingName(name), ...keys].join(", ")}: ${text}` : capitalised(text);
}

/** A problem document, worded for the page. */
export function formatProblem({ reason, cause, fields, remedy_details: remedies, errors }) {
  if (!errors.length) return formatMessage({ code: reason, cause, fields, remedies });
  // A field that accepts several types has an error for each. The first is for the type that the page sends.
  const firstErrors = errors.filter((error, index) => errors.findIndex(({ field }) => field === error.field) === index);
  return firstErrors.map(formatFieldError).join(" ");
}
