// The chart of prices and regimes, with its switches, its read-out and its keys.

import { tickText } from "../charts/axes.js";
import { buildIndicatorStrips } from "../charts/indicators.js";
import { followDrags, followPointer, pointAt } from "../charts/pointing.js";
import { datesInView, inputPlot, timelinePlots } from "../charts/timeline.js";
import { clamp, fitted, including, lastYears, positionOf, zoomed } from "../charts/viewport.js";
import { isTimestamp, toLocalDate } from "../ui/bar-times.js";
import { fill, h } from "../ui/dom.js";
import { chance, count, day, price } from "../ui/format.js";
import { badge, card, choice, failure, note } from "../ui/pieces.js";
import { regimeLabel, regimeName } from "../ui/regimes.js";
import { isInPercent } from "../ui/units.js";
import { featureName } from "../ui/words.js";

const VIEWS = [
  ["walk_forward", "As known then"],
  ["smoothed", "Hindsight"],
  ["viterbi", "Viterbi path"],
];
const SHADINGS = [
  ["regime", "Regime"],
  ["signal", "Signal"],
];
const MAX_PANEL_STRIPS = 6;
const INTRADAY_PERIODS = [[1 / 52, "1W"], [1 / 12, "1M"]];
const YEARS = [1, 5, 20];
const KEYS = "Keys: ← → move, with Shift for long steps; + − zoom; 0 resets.";

/** `load(view)` resolves to a timeline, and to the very same object for as long as that has not changed.
 * `sortedBy()` gives the model's `by`, and `getInputs()` its answer's `inputs`. */
export function historyPanel(load, sortedBy, getInputs) {
  let [wanted, shading, years] = ["walk_forward", "regime", Infinity];
  // `cursor` is the bar being read: the one under the mouse, or else that of the `chosenDay`.
  let line, viewport, cursor, chosenDay, captions, indicators;
  let loads = 0;
  let shownView = wanted;

  const [controls, meaning, readout] = [h("div.switches"), h("div.meaning"), h("div.readout", { role: "status" })];
  const dayField = h("input", { type: "date", "aria-label": "Go to a day", onchange: onDay });
  const [plots, needle] = [h("div.timeline"), h("div.needle", { hidden: true })];
  const pointing = h("div.pointing", needle);
  const about = { tabindex: 0, role: "application", "aria-label": `Price chart. ${KEYS}`, "aria-busy": "true" };
  const stage = h("div.stage", about, plots, pointing);
  const help = ["Click a day to keep it, or drag across to zoom. ", h("span", `Double-click to reset. ${KEYS}`)];
  const element = card("Price and regime", null, meaning, readout, stage, h("p.note.help", help));
  element.firstChild.className = "heading";
  element.firstChild.append(h("div.row.controls", controls, dayField));

  async function refresh() {
    const turn = ++loads;
    if (!getInputs().prices) element.ariaLabel = element.querySelector("h2").textContent = "Regime over time";
    try {
      const loaded = await load(wanted);
      if (turn !== loads) return;
      if (!line && !loaded.regime.length && wanted === "walk_forward") {
        // Hindsight, marked as such, says more than a chart with no regimes.
        wanted = "smoothed";
        return refresh();
      }
      shownView = wanted;
      fill(meaning, explained(loaded, shownView), doubts(loaded));
      if (loaded !== line) adopt(loaded);
    } catch (error) {
      if (turn !== loads) return;
      wanted = shownView;
      fill(meaning, failure("The chart could not be updated", error), line && explained(line, shownView));
      showControls();
    }
    stage.removeAttribute("aria-busy");
  }

  function adopt(loaded) {
    const carried = (position) => positionOf(loaded.dates, line.dates[position]);
    // A view that reached the last bar goes on reaching it.
    const end = () => (viewport.to === line.dates.length - 1 ? loaded.dates.length - 1 : carried(viewport.to));
    const inView = years ? lastYears(loaded.dates, years) : between(loaded, carried(viewport.from), end());
    // The selection of the latest bar moves on to a new one, and the field must not keep the old date.
    if (!chosenDay && line && dayField.value === toLocalDate(line.dates.at(-1))) dayField.value = toLocalDate(loaded.dates.at(-1));
    line = loaded;
    [dayField.min, dayField.max] = [line.dates[0], line.dates.at(-1)].map(toLocalDate);
    look(inView, years);
  }

  function look(at, preset = null) {
    [viewport, years] = [at, preset];
    cursor = dayField.value && dayField.validity.valid ? findFieldBar() : null;
    if (cursor != null && (cursor < viewport.from || cursor > viewport.to))
      [cursor, chosenDay, dayField.value] = [null, null, ""];
    const [hasPrice, inputNames] = [line.close[0] !== null, Object.keys(line.inputs)];
    captions = new Map((hasPrice || inputNames.length <= MAX_PANEL_STRIPS ? inputNames : []).map((name) => [name, note()]));
    indicators = buildIndicatorStrips(line, viewport);
    plots.classList.toggle("no-price", !hasPrice);
    const strip = ([name, caption]) =>
      h("div.strip", { role: "group", "aria-label": featureName(name) }, caption, inputPlot(line, name, viewport));
    fill(plots, timelinePlots(line, line.signal ? shading : "regime", viewport, sortedBy()), indicators.map((indicator) => indicator.element), [...captions].map(strip));
    showControls();
    showReadout();
  }

  const showYears = (preset) => look(lastYears(line.dates, preset), preset);

  function reset() {
    [cursor, chosenDay, dayField.value] = [null, null, ""];
    showYears(Infinity);
  }

  function showControls() {
    const view = choice("View", VIEWS, wanted, (chosen) => {
      wanted = chosen;
      stage.setAttribute("aria-busy", "true");
      showControls();
      refresh();
    });
    if (!line) return fill(controls, view);
    const shade = choice("Shading", SHADINGS, shading, (chosen) => {
      shading = chosen;
      look(viewport, years);
    });
    const presets = YEARS.filter((n) => lastYears(line.dates, n + 1).from > 0).map((n) => [n, `${n}Y`]);
    if (isTimestamp(line.dates[0])) presets.unshift(...INTRADAY_PERIODS);
    fill(controls, line.signal && shade, view, choice("Period", [...presets, [Infinity, "All"]], years, showYears));
  }

  function showReadout() {
    if (cursor < viewport.from || cursor > viewport.to) cursor = null;
    const position = cursor ?? viewport.to;
    const isOutOfRange = cursor == null && (dayField.validity.rangeUnderflow || dayField.validity.rangeOverflow);
    const extent = `The data runs from ${day(line.dates[0])} to ${day(line.dates.at(-1))}.`;
    const noData = () => [h("b", `No data for ${day(dayField.value)}.`), extent];
    fill(readout, isOutOfRange ? noData() : described(line, position, sortedBy(), shownView));
    pointAt(needle, cursor == null ? null : datesInView(line, viewport).place(line.dates[cursor]));
    for (const indicator of indicators) indicator.showValues(isOutOfRange ? -1 : position);
    for (const [name, caption] of captions) {
      const value = line.inputs[name][position];
      const known = `${featureName(name)}, as known on ${day(line.dates[position])}: `;
      const text = value == null ? "none" : tickText(value) + (isInPercent(name, getInputs()[name]) ? "%" : "");
      fill(caption, isOutOfRange ? featureName(name) : [known, h("b", text)]);
    }
  }

  const barAt = (place) => Math.min(viewport.to, positionOf(line.dates, datesInView(line, viewport).dateAt(place)));

  function onPoint(place) {
    if (!line) return;
    cursor = place == null ? chosenBar() : barAt(place);
    showReadout();
  }

  function onRange(from, to) {
    if (!line) return;
    cursor = null;
    look(between(line, barAt(from), barAt(to)));
  }

  // A day of intraday bars reads as its last bar, unless another of its bars was chosen.
  const findFieldBar = () =>
    chosenDay && toLocalDate(chosenDay) === dayField.value ? chosenBar() : positionOf(line.dates, dayField.value, toLocalDate);

  const chosenBar = () => (chosenDay ? positionOf(line.dates, chosenDay) : null);

  /** To choose the last bar is to choose whichever is the latest. */
  function choose(position) {
    cursor = position;
    chosenDay = position === line.dates.length - 1 ? null : line.dates[position];
    if (cursor < viewport.from || cursor > viewport.to) look(including(line.dates, viewport, cursor));
    else showReadout();
  }

  function pick(position) {
    dayField.value = toLocalDate(line.dates[position]);
    choose(position);
  }

  const step = (bars) => pick(clamp((cursor ?? viewport.to) + bars, 0, line.dates.length - 1));

  // A day with no bar reads as the close before it. A year that is still being typed is out of range.
  function onDay() {
    if (!line) return;
    if (dayField.value && dayField.validity.valid) return choose(findFieldBar());
    cursor = chosenDay = null;
    showReadout();
  }

  function onKey(event) {
    const stride = event.shiftKey ? Math.ceil((viewport.to - viewport.from) / 20) : 1;
    const zoom = (factor) => () => look(zoomed(line.dates, viewport, factor, cursor ?? viewport.to));
    const action = {
      ArrowLeft: () => step(-stride),
      ArrowRight: () => step(stride),
      Home: () => step(-Infinity),
      End: () => step(Infinity),
      "+": zoom(0.5),
      "=": zoom(0.5),
      "-": zoom(2),
      0: reset,
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  stage.addEventListener("keydown", (event) => line && onKey(event));
  stage.addEventListener("dblclick", () => line && reset());
  followPointer(pointing, onPoint);
  followDrags(pointing, onRange, (place) => line && pick(barAt(place)));
  showControls();
  return { element, refresh };
}

const between = (line, from, to) => fitted(line.dates, from, to - from + 1);

function explained({ uses_future_data: isHindsight, regime, dates, first }, view) {
  if (view === "viterbi") {
    const why = ` The single most likely sequence of regimes, given all the data. Hindsight picks each day’s likeliest
      regime separately, so the two can differ. The probabilities are those of hindsight. Nobody could have traded on this.`;
    return note(badge("degraded", "Uses later data"), why);
  }
  if (isHindsight) {
    const why = " Each day is judged on all the data, before and after it. Nobody could have traded on this.";
    return note(badge("degraded", "Uses later data"), why);
  }
  if (!regime.length)
    return note("No day has an answer from its own time: that takes a longer history, and a fit that passes its checks. Try hindsight.");
  const bar = isTimestamp(dates[0]) ? "bar" : "day";
  return note(`Each ${bar} since ${day(dates[first])} is judged only on what was known at its close, by the scheduled fit
    of its time. So the last ${bar} can differ from the answer above.`);
}

const doubts = ({ doubted }) =>
  doubted.length > 0 &&
  note(`Dots mark what looked like a split, a bad tick or a frozen price: ${count(doubted.length, "close")}. The model
    takes no move from them.`);

function described(line, position, by, view) {
  const row = position - line.first;
  const doubt = line.doubted.includes(position) && ", an anomaly";
  const value = line.close[position] !== null && h("span", by === "level" ? "Level " : "Close ", h("b", price(line.close[position])), doubt);
  const close = h("span.moment", h("b", day(line.dates[position])), value);
  if (line.regime[row] === undefined) return [close, h("span.muted", "No answer for this day")];
  const entry = (state, k) => {
    const words = [regimeLabel(state, line.states, by), " ", h("b", chance(line.probabilities[k][row]))];
    return h(k === line.regime[row] ? "span.entry.likeliest" : "span.entry", words);
  };
  const signal = line.signal && h("span", "Signal ", h("b", regimeName(line.states[line.signal[row]])));
  const path = view === "viterbi" && h("span", "Viterbi path ", h("b", regimeName(line.states[line.regime[row]])));
  return [close, line.states.map(entry), signal, path];
}
