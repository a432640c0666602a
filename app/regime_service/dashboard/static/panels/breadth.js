// The share of models in each signal: now, and through time.

import { SHARES, columnTicks } from "../charts/axes.js";
import { faded, plot, stacked } from "../charts/plot.js";
import { followArrows, followPointer, pointAt } from "../charts/pointing.js";
import { clamp } from "../charts/viewport.js";
import { UNCOUNTED_GROUP, buildFilterLink } from "../pages/board-filter.js";
import { fill, h } from "../ui/dom.js";
import { count, day, instant, number, percent } from "../ui/format.js";
import { card, notice, tile } from "../ui/pieces.js";
import { lookAt, marked } from "../ui/regimes.js";

/** The safest look is the palest, so that trouble stands out and hue is not the only cue. */
export const paintOf = (look) => faded(`var(--${look})`, look === "calm" ? 0.35 : 0.95);

/** A universe's signals, gathered by how they look, the worst first. Stress and bear are both a model's worst. */
export function signalGroups({ signals, risks }) {
  return ["stress", "elevated", "calm"]
    .map((look) => ({ look, names: signals.filter((_, at) => lookAt(risks[at]) === look) }))
    .filter(({ names }) => names.length);
}

export const groupLabel = ({ look, names }) => marked(names.join(" / "), look);

const total = (bySignal, { names }) => names.reduce((sum, name) => sum + (bySignal[name] ?? 0), 0);

/** `earlier` is a row of the history to compare with, if there is one. `status` is `ok`, or else why the
 * signals may not be current. */
export function breadthTiles(screen, earlier, status, filter) {
  const link = (group, text) =>
    h("a", { href: buildFilterLink(screen.dataset, group, filter), "data-key": `tile ${group}` }, text);
  if (!screen.counted) {
    const why = screen.stale
      ? "Their prices are late or anomalous. What follows is the past, up to each model’s last good close."
      : "None has a version to answer with yet.";
    return notice(screen.stale ? "alarm" : "plain", "No model here has a current signal", why);
  }
  const share = (group) =>
    tile(
      groupLabel(group),
      h("p.large", percent(total(screen.breadth, group), 0)),
      link(group.look, `${number(total(screen.counts, group))} of ${count(screen.counted, "model")}`),
      earlier?.counted > 0 && `${percent(total(earlier.breadth, group), 0)} on ${day(earlier.date)}`,
    );
  const tiles = h(
    `section.card.answer.tiles.is-${status}`,
    { "aria-label": "Signals now" },
    signalGroups(screen).map(share),
    tile(
      "Not counted",
      h("p.large", number(screen.stale + screen.unanswered)),
      screen.stale > 0 && `${number(screen.stale)} with prices late, ended or anomalous`,
      screen.unanswered > 0 && `${number(screen.unanswered)} with no answer yet`,
      screen.counted === screen.models ? "Every model has an answer" : link(UNCOUNTED_GROUP, "List them"),
    ),
  );
  const ended = `No model counted here has live data. It ends by ${day(screen.as_of)}, and says nothing about the market today.`;
  const expired = () => `A price was due by ${instant(screen.valid_until)}, so these counts have expired.`;
  return [
    status === "historical" && notice("past", "Historical", ended),
    status === "stale" && notice("alarm", "Stale: these are not the current signals", expired()),
    tiles,
  ];
}

export function breadthPanel() {
  let [rows, groups, cursor] = [[], [], null];
  const [readout, drawing, needle] = [h("div.readout", { role: "status" }), h("div"), h("div.needle")];
  const label = "Breadth chart. The left and right arrows move through the days.";
  const pointing = h("div.pointing", { tabindex: 0, role: "application", "aria-label": label }, needle);
  const about = `Of the models that had a signal at each close, the share in each, from only what was known then.
    Markets that have no model today are missing, so the past may look calmer than it was.`;

  function read(at) {
    cursor = at == null ? null : clamp(at, 0, rows.length - 1);
    pointAt(needle, cursor == null ? null : (cursor + 0.5) / rows.length);
    const row = rows.at(cursor ?? -1);
    if (!row) return fill(readout, "No model has a signal in this period.");
    const entry = (group) =>
      h("span", groupLabel(group), " ", h("b", percent(row.counted ? total(row.breadth, group) : null, 0)));
    fill(readout, h("span.moment", h("b", day(row.date)), count(row.counted, "model")), groups.map(entry));
  }

  function draw(history) {
    [rows, groups] = [history.rows, signalGroups(history)];
    const layer = (group) => ({ colour: paintOf(group.look), shares: rows.map((row) => total(row.breadth, group)) });
    const edges = [...rows.keys(), rows.length].map((at) => at / rows.length);
    const below = rows.length > 0 && columnTicks(rows.map((row) => row.date));
    fill(drawing, plot({ label: "Breadth", below, left: SHARES.ticks }, stacked(edges, groups.map(layer))));
    read(cursor);
  }

  followPointer(pointing, (across) => read(across == null ? null : Math.floor(across * rows.length)));
  followArrows(pointing, (across) => read((cursor ?? rows.length - 1) + across));
  return { element: card("Breadth", about, readout, h("div.stage.breadth", drawing, pointing)), draw };
}
