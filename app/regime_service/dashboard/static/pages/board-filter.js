// The filter that a tile of the board applies to the list of models. It is held in the address, after `#/?`.

import { get } from "../server/api.js";
import { h } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { notice } from "../ui/pieces.js";
import { lookAt } from "../ui/regimes.js";

export const UNCOUNTED_GROUP = "uncounted";

/**
 * Returns the address of the list of the models in one tile.
 * @param {string} universe A dataset, a provider, or `-` for all.
 * @param {string} group `calm`, `elevated`, `stress` or `UNCOUNTED_GROUP`.
 * @param {import("../ui/metadata.js").MetadataFilter} filter
 */
export const buildFilterLink = (universe, group, filter) => `#/?${new URLSearchParams({ universe, group, ...filter })}`;

/**
 * Returns the model names that the address selects, with a notice that says so; or null if it has no filter.
 * They come from the response that the tile counts, so the two always agree.
 */
export async function loadBoardFilter() {
  const { universe, group, ...query } = Object.fromEntries(new URLSearchParams(location.hash.split("?")[1]));
  if (!universe) return null;
  /** @type {{ signals: string[], risks: number[], rows: { model: string, signal: string | null }[] }} */
  const { signals, risks, rows } = await get(`universes/${encodeURIComponent(universe)}`, query);
  const groupSignals = signals.filter((_, index) => lookAt(risks[index]) === group);
  const selected = rows.filter(({ signal }) => (signal ? groupSignals.includes(signal) : group === UNCOUNTED_GROUP));
  const scope = `${count(selected.length, "model")}${universe === "-" ? "" : ` of ${universe}`}`;
  const condition =
    group === UNCOUNTED_GROUP ? "that it does not count" : `with the signal ${groupSignals.join(" or ")}`;
  return {
    names: new Set(selected.map(({ model }) => model)),
    notice: notice("plain", `From the board: ${scope} ${condition}`, h("a", { href: "#/" }, "Show all models")),
  };
}
