// The market as a whole: how many models give each signal, how that came about, and which have just changed.

import { breadthPanel, breadthTiles } from "../panels/breadth.js";
import { changesPanel, heatPanel } from "../panels/heat.js";
import { get, getState } from "../server/api.js";
import { paced } from "../server/pacing.js";
import { now, session } from "../server/session.js";
import { fill, h, part } from "../ui/dom.js";
import { count, day, daysAfter } from "../ui/format.js";
import { buildMetadataFilters, listMetadataValues } from "../ui/metadata.js";
import { choice, failure, note, notice, reasons, select } from "../ui/pieces.js";
import { remembered } from "../ui/remembering.js";
import { onThemeChange } from "../ui/theme.js";

const EVERY = "-";
const HANDFUL = 6;
const CHANGES = 20;
const PERIODS = [
  [0.25, "3M"],
  [1, "1Y"],
  [5, "5Y"],
  [null, "All"],
];

const view = remembered("board", { universe: null, years: 1, order: "risk", text: "" });

const modelsIn = (universes) => universes.reduce((sum, { models }) => sum + models, 0);

/** Until the reader chooses, a universe that has most of the models is shown alone, without the samples beside it. */
function universeShown(universes, wanted) {
  if (wanted === EVERY || universes.some(({ dataset }) => dataset === wanted)) return wanted;
  return universes.find(({ models }) => models > modelsIn(universes) / 2)?.dataset ?? EVERY;
}

/** The first screen: it gives way to the board if there is more than a handful of models, and else to their list. */
export function firstPage() {
  async function refresh() {
    const reply = await getState("universes").catch(() => null);
    const place = reply && modelsIn(reply.universes) > HANDFUL ? "#/board" : "#/";
    if (!location.hash && !session.locked) location.replace(place);
  }
  return { title: "Loading", element: note("Loading…"), refresh };
}

export function boardPage() {
  let screen, screenFilter, history, signals, isUnconfirmed;
  const [breadth, heat] = [breadthPanel(), heatPanel(view)];
  const [about, problem] = [note("Loading…"), h("div", { role: "alert" })];
  const [tiles, changes] = [part(h("div.stack"), breadthTiles), part(h("div"), changesPanel)];
  const body = h("div.stack", { hidden: true }, tiles.element, breadth.element, heat.element, changes.element);

  function change(wanted) {
    Object.assign(view, wanted);
    body.setAttribute("aria-busy", "true");
    refresh();
  }

  const onUniverse = ({ target }) => change({ universe: target.value, owner: "", tag: "" });
  const controls = part(h("div.row.board-controls"), (universes, universe, years, filter) => [
    universes.length > 1 &&
      select(
        { "aria-label": "Universe", "data-key": "universe", onchange: onUniverse },
        [[EVERY, "All models"], ...universes.map(({ dataset, models }) => [dataset, `${dataset} (${models})`])],
        universe,
      ),
    buildMetadataFilters(listMetadataValues(universes.filter(({ dataset }) => [EVERY, dataset].includes(universe))), filter, change),
    universes.length > 0 && choice("Period", PERIODS, years, (chosen) => change({ years: chosen })),
  ]);

  function showTiles() {
    if (!screen) return;
    isUnconfirmed ||= Boolean(session.lostSince);
    const monthAgo = screen.as_of && daysAfter(screen.as_of, -30);
    const earlier = history?.dataset === screen.dataset && history.rows.findLast(({ date }) => date <= monthAgo);
    const isExpired = now() > Date.parse(screen.valid_until);
    const isHistorical = screen.counted > 0 && !screen.valid_until;
    body.dataset.status = isExpired ? "stale" : isHistorical ? "historical" : isUnconfirmed ? "unconfirmed" : "ok";
    tiles.show(screen, earlier || null, body.dataset.status, screenFilter);
  }

  async function load() {
    const listed = await getState("universes");
    if (!listed) return;
    const { universe: wanted, years, owner, tag } = view;
    const filter = { ...(owner && { owner }), ...(tag && { tag }) };
    const universe = universeShown(listed.universes, wanted);
    controls.show(listed.universes, universe, years, filter);
    if (!listed.universes.length) {
      body.hidden = true;
      fill(about);
      return fill(problem, notice("plain", "No models yet", h("a.changes", { href: "#/new" }, "Make the first model")));
    }
    const path = `universes/${universe}`;
    const now = await get(path, { limit: 0, ...filter });
    // The tiles do not wait for the histories, which can be slow or fail.
    [screen, screenFilter, isUnconfirmed] = [now, filter, false];
    showTiles();
    fill(about, count(now.models, "model"), now.as_of && ` · signals at the close of ${day(now.as_of)}`);
    const start = now.as_of && years ? daysAfter(now.as_of, -Math.round(365.25 * years)) : null;
    const [past, cells] = await Promise.all([
      get(`${path}/history`, { start, changes: CHANGES, ...filter }),
      get(`${path}/signals`, { start, columns: 270, ...filter }),
    ]);
    body.hidden = false;
    if (past !== history) breadth.draw(past);
    if (cells !== signals) heat.draw(cells, now.historical);
    [history, signals] = [past, cells];
    showTiles();
    changes.show({ ...past, rows: null });
    const awaited = `The earlier years of ${count(past.replaying, "new model")} are still being computed.`;
    const why = reasons(past.notes) || awaited;
    fill(problem, past.replaying > 0 && notice("caution", "The history is not complete yet", why));
    if (wanted === view.universe && years === view.years && owner === view.owner && tag === view.tag) body.removeAttribute("aria-busy");
  }

  const refresh = paced(async () => {
    try {
      await load();
    } catch (error) {
      if (error.code === "unreachable" && session.lostSince) return;
      if (error.reason === "empty_universe") {
        body.hidden = true;
        fill(about);
        return fill(problem, notice("plain", "No model has that tag and owner"));
      }
      body.setAttribute("aria-busy", "true");
      fill(problem, failure("The board could not be updated", error));
    }
  }, 0);

  return {
    title: "Market board",
    element: [h("div.heading", h("div", h("h1", "Market board"), about), controls.element), problem, body],
    refresh,
    tick: showTiles,
    concerns: () => true,
    dispose: onThemeChange(heat.draw),
  };
}
