// Every model's signal by date, and the latest changes among them.

import { columnTicks } from "../charts/axes.js";
import { paintCells } from "../charts/cells.js";
import { ticksBelow } from "../charts/plot.js";
import { followArrows, followPointer, pointAt } from "../charts/pointing.js";
import { clamp } from "../charts/viewport.js";
import { fill, h } from "../ui/dom.js";
import { alphabetically, count, day } from "../ui/format.js";
import { badge, card, choice, modelLink, modelSearch, note, table } from "../ui/pieces.js";
import { lookAt, marked } from "../ui/regimes.js";
import { groupLabel, paintOf, signalGroups } from "./breadth.js";

// With more, the rows are too thin to be named.
const MOST_NAMED = 60;
const ORDERS = [
  ["risk", "Worst first"],
  ["name", "By name"],
];

const signalLabel = ({ signals, risks }, signal) => marked(signal, lookAt(risks[signals.indexOf(signal)]));

/** `view` holds the reader's `order` and search `text`, and is changed in place. */
export function heatPanel(view) {
  let heat, cursor;
  let names = [];
  let historical = new Set();
  const rowLabel = (name) => h(historical.has(name) ? "div.is-historical" : "div", modelLink(name));
  const [canvas, spot] = [h("canvas"), h("div.spot", { hidden: true })];
  const [readout, ticks] = [h("div.readout", { role: "status" }), h("div")];
  const [labels, orders, meaning] = [h("div.names"), h("div"), h("span")];
  const label = "Heat map. The arrows move, and Enter opens the model.";
  const area = h("div.raster", { tabindex: 0, role: "application", "aria-label": label }, canvas, spot, ticks);
  const plotted = h("div.cells", labels, area);
  const change = (changes) => {
    Object.assign(view, changes);
    draw();
  };
  const search = modelSearch(view.text, (text) => change({ text }));
  const element = card("Each model’s signal", meaning, h("div.row.filters", orders, search), readout, plotted);

  function read(at) {
    cursor = at && names.length ? [clamp(at[0], 0, heat.dates.length - 1), clamp(at[1], 0, names.length - 1)] : null;
    spot.hidden = !cursor;
    if (!cursor) {
      const hint = h("span.moment", names.length ? "Point at a cell to read it" : "No model matches.");
      return fill(readout, hint, signalGroups(heat).map(groupLabel), h("span", "Blank: no signal"));
    }
    const [column, row] = cursor;
    const signal = heat.signals[parseInt(heat.rows[names[row]][column], 36)];
    pointAt(spot, (column + 0.5) / heat.dates.length, (row + 0.5) / names.length);
    const moment = h("span.moment", h("b", modelLink(names[row])), h("b", day(heat.dates[column])));
    fill(readout, moment, signal ? h("b", signalLabel(heat, signal)) : "No signal", historical.has(names[row]) && badge("historical"));
  }

  function draw(shown = heat, historicalNames = historical) {
    historical = new Set(historicalNames);
    if (!(heat = shown)) return;
    const text = view.text.trim().toLowerCase();
    const sought = Object.keys(heat.rows).filter((name) => name.toLowerCase().includes(text));
    names = sought.filter((name) => /\w/.test(heat.rows[name]));
    names.sort(view.order === "name" ? alphabetically : worstFirst(heat));
    const colours = heat.risks.map((risk, at) => [at.toString(36), paintOf(lookAt(risk))]);
    paintCells(canvas, names.map((name) => heat.rows[name]), colours);
    const isNamed = names.length <= MOST_NAMED;
    plotted.hidden = !names.length;
    plotted.classList.toggle("named", isNamed);
    plotted.style.setProperty("--rows", names.length);
    // Where rows outnumber pixels they are blended, or some would be dropped.
    canvas.classList.toggle("crisp", names.length <= area.clientHeight);
    fill(labels, isNamed ? names.map(rowLabel) : h("span", count(names.length, "model")));
    fill(orders, choice("Order", ORDERS, view.order, (order) => change({ order })));
    fill(ticks, names.length > 0 && ticksBelow(columnTicks(heat.dates)));
    fill(
      meaning,
      `A row for each model, at ${count(heat.dates.length, "close")} spread evenly over the period.`,
      sought.length > names.length && ` Left out: ${sought.length - names.length} with no signal in it.`,
      isNamed && names.some((name) => historical.has(name)) && " † marks a model of historical data.",
      !isNamed && " Search to see their names.",
    );
    read(cursor);
  }

  const open = () => cursor && (location.hash = `#/models/${names[cursor[1]]}`);
  followPointer(area, (across, down) =>
    read(across == null ? null : [Math.floor(across * canvas.width), Math.floor(down * canvas.height)]),
  );
  followArrows(area, (across, down) => read(cursor ? [cursor[0] + across, cursor[1] + down] : [Infinity, 0]));
  // A finger reads a cell, and then has the link above the map.
  area.addEventListener("pointerup", (event) => event.pointerType === "mouse" && event.button === 0 && open());
  area.addEventListener("keydown", (event) => event.key === "Enter" && open());
  return { element, draw };
}

/** By the latest signal, then by the one before, and so on: models that turned together lie together. */
function worstFirst({ rows, risks }) {
  const riskOf = (letter) => risks[parseInt(letter, 36)] ?? -1;
  return (one, other) => {
    const [a, b] = [rows[one], rows[other]];
    for (let at = a.length - 1; at >= 0; at--) {
      const difference = a[at] !== b[at] && riskOf(b[at]) - riskOf(a[at]);
      if (difference) return difference;
    }
    return 0;
  };
}

export function changesPanel(history) {
  const row = ({ date, model, signal, previous }) => [
    modelLink(model),
    day(date),
    h("span.muted", signalLabel(history, previous)),
    signalLabel(history, signal),
  ];
  return card(
    "Latest signal changes",
    "The newest first, each dated by the close that gave it.",
    history.changes.length
      ? table("Signal changes", ["Model", "Close of", "From", "To"], history.changes.map(row), "figures.turns")
      : note("No signal changed in this period."),
  );
}
