// Cuts a run of bars down to what a screen can show, so that a century costs no more to draw than a year.
// `from` and `to` are positions, both included.

/** The pixels across the widest chart. */
export const COLUMNS = 1100;

/** Runs of neighbouring bars as `[start, stop)`: at most `most` of them, and single bars where there is room. */
export function buckets(from, to, most) {
  const size = Math.max(1, (to - from + 1) / most);
  const edge = (bucket) => from + Math.round(bucket * size);
  return Array.from({ length: Math.min(most, to - from + 1) }, (_, bucket) => [edge(bucket), edge(bucket + 1)]);
}

/** The positions of each bucket's lowest and highest value, and of both ends: no peak or crash is lost. */
export function extremes(values, from, to, most = COLUMNS) {
  const kept = new Set([from]);
  for (const [start, stop] of buckets(from, to, most)) {
    let [low, high] = [start, start];
    for (let at = start + 1; at < stop; at++) {
      if (values[at] < values[low]) low = at;
      if (values[at] > values[high]) high = at;
    }
    kept.add(Math.min(low, high)).add(Math.max(low, high));
  }
  return [...kept.add(to)];
}

export function mean(values, start, stop) {
  let total = 0;
  for (let at = start; at < stop; at++) total += values[at];
  return total / (stop - start);
}
