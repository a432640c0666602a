// Which observation of each input an answer used. The Drivers and Data panels both read it from here.

/**
 * @typedef {object} Observation
 * @property {string | null} date The date of the observation, before its publication lag.
 * @property {number | null} value The untransformed value.
 * @property {number | null} change The change from the value that was known one bar earlier.
 */

/**
 * @typedef {object} Timeline
 * @property {string[]} dates
 * @property {number[]} close
 * @property {number[]} doubted
 * @property {Record<string, (number | null)[]>} inputs
 * @property {Record<string, (string | null)[]>} input_dates
 */

/** @typedef {{ as_of: string, by: string, doubts: { series: string }[] }} Answer */
/** @typedef {{ inputs: Record<string, Observation[]>, fullReturn?: number }} RecentValues */

/**
 * Returns each input's observations, indexed by a contribution's `lag`, and the last return before it is scaled for a
 * gap. They are empty unless `timeline` ends at the answer's close.
 * @param {Timeline | undefined} timeline
 * @param {Answer} answer
 * @returns {RecentValues}
 */
export function getRecentValues(timeline, answer) {
  if (timeline?.dates.at(-1) !== answer.as_of) return { inputs: {} };
  /** @type {RecentValues["inputs"]} */
  const inputs = {};
  for (const [name, values] of Object.entries(timeline.inputs)) {
    // The timeline includes anomalous values, which the answer skipped.
    if (answer.doubts.some(({ series }) => series === name)) continue;
    inputs[name] = [0, 1].map((lag) => {
      const [value, previous] = [values.at(-1 - lag) ?? null, values.at(-2 - lag) ?? null];
      const change = value === null || previous === null ? null : value - previous;
      return { date: timeline.input_dates[name].at(-1 - lag) ?? null, value, change };
    });
  }
  if (timeline.doubted.includes(timeline.dates.length - 2)) return { inputs };
  const [previous, last] = timeline.close.slice(-2).map((close) => (answer.by === "level" ? close : Math.log(close)));
  return { inputs, fullReturn: last - previous };
}

/**
 * Returns the observations of the input `name` that the answer's contributions used, newest first.
 * @param {string} name
 * @param {{ feature: string, value: number | null, lag: number | null }[]} contributions
 * @param {RecentValues} recent
 */
export function listUsedObservations(name, contributions, recent) {
  const lags = contributions
    .filter(({ feature, value }) => feature.split(":")[0] === name && !feature.includes(":lag_") && value !== null)
    .map(({ lag }) => lag);
  const used = (recent.inputs[name] ?? []).filter(({ value }, lag) => lags.includes(lag) && value !== null);
  return used.filter(({ date }, index) => date !== used[index - 1]?.date);
}
