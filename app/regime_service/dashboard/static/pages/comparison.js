// Ranks models, or versions of one, by their forecasts of the same bars. The selection is held in the address.

import { getState, postQuery } from "../server/api.js";
import { fill, h, prose } from "../ui/dom.js";
import { count, day, number, percent } from "../ui/format.js";
import { replyArea } from "../ui/forms.js";
import { annotated, badge, card, choice, failure, field, findings, note, select, table } from "../ui/pieces.js";
import { modelName } from "../ui/words.js";

const VIEWS = [
  ["walk_forward", "As known then"],
  ["published", "As published"],
];

/**
 * @typedef {{ prices: string | null, column: string | null, assets: unknown, kind: string, by: string }} Spec
 * @typedef {{ name: string, version: number | null, spec: Spec | null, held: { version: number } | null }} Model
 * @typedef {object} RankedModel
 * @property {number} log_score
 * @property {number} qlike
 * @property {{ estimate: number, low: number, high: number }} log_score_gain
 * @property {{ rate: number }[]} value_at_risk
 * @property {{ changes_per_year: number, stress_share: number }} signal
 * @property {boolean} in_confidence_set
 * @typedef {{ verdict: string, start: string, end: string, periods: number, models: Record<string, RankedModel> }} Ranking
 */

/**
 * Returns the address of a comparison.
 * @param {string[]} entries Model names, each optionally followed by `@` and a version.
 * @param {string} [view]
 */
export const buildComparisonLink = (entries, view) =>
  `#/compare?${new URLSearchParams({ models: entries.join(), ...(view && { view }) })}`;

/** @param {string} entry */
const formatEntry = (entry) => entry.replace("@", ", version ");

/**
 * Returns a key that is equal for models of the same prices.
 * @param {Model | undefined} model
 */
const getPricesKey = (model) => JSON.stringify([model?.spec?.prices, model?.spec?.column, model?.spec?.assets]);

/** @param {Ranking} ranking */
function renderRanking({ verdict, start, end, periods, models }) {
  const rows = Object.entries(models).map(([entry, scores], rank) => {
    const { estimate, low, high } = scores.log_score_gain;
    const standing = scores.in_confidence_set ? badge("earlier", "Within chance") : badge("degraded", "Worse");
    return [
      h("a", { href: `#/models/${entry.replace(/@(?=\d)/, "/versions/").replace("@held", "")}` }, formatEntry(entry)),
      rank ? standing : badge("ok", "Best"),
      number(scores.log_score, 3),
      rank ? annotated(number(estimate, 3), `${number(low, 3)} to ${number(high, 3)}`) : "–",
      number(scores.qlike, 3),
      percent(scores.value_at_risk[0].rate, 2),
      number(scores.signal.changes_per_year, 1),
      percent(scores.signal.stress_share, 0),
    ];
  });
  const headings = [
    "Model",
    "Result",
    ["Log score", "higher is better"],
    ["Behind the best", "95% range"],
    ["QLIKE", "lower is better"],
    ["Value at risk breached", "should be 1%"],
    ["Signal changes", "a year"],
    ["Worst signal", "of the time"],
  ];
  return card(
    "Ranking",
    `The same ${count(periods, "forecast")} of the next bar by each, from ${day(start)} to ${day(end)}.`,
    findings([prose(verdict)]),
    table("Models by log score", headings, rows),
    note(`The log score is how likely a forecast made what then happened, and sets the order. QLIKE is the error in
      forecast volatility. “Worse” is more than chance explains, allowing for the number of models.`),
  );
}

export function createComparisonPage() {
  const query = new URLSearchParams(location.hash.split("?")[1]);
  let entries = query.get("models")?.split(",").filter(Boolean) ?? [];
  let view = query.get("view") ?? VIEWS[0][0];
  /** @type {Model[]} */
  let models = [];
  let [controlsKey, rankingKey] = ["", ""];
  const controls = h("div.stack", note("Loading…"));
  /** @type {(entry: string) => Model | undefined} */
  const findModel = (entry) => models.find(({ name }) => name === entry.split("@")[0]);
  const reply = replyArea(
    "These models cannot be compared",
    async () => (entries.length > 1 ? postQuery("comparisons", { models: entries, view }) : null),
    (/** @type {Ranking | null} */ ranking) => ranking && renderRanking(ranking),
  );

  /** @type {(selectedEntries: string[], selectedView: string) => void} */
  function setSelection(selectedEntries, selectedView) {
    [entries, view] = [selectedEntries, selectedView];
    history.replaceState(history.state, "", buildComparisonLink(entries, view));
    render();
  }

  /** Returns the entries that can be added, with those on the first entry's prices first. */
  function listOptions() {
    const pricesKey = entries.length ? getPricesKey(findModel(entries[0])) : null;
    return models
      .filter(({ version, spec }) => version && spec?.prices)
      .toSorted((a, b) => Number(getPricesKey(b) === pricesKey) - Number(getPricesKey(a) === pricesKey))
      .flatMap((model) => {
        const remark =
          pricesKey && getPricesKey(model) !== pricesKey ? "other data" : modelName(/** @type {Spec} */ (model.spec));
        const heldEntry = `${model.name}@${model.held?.version}`;
        const heldOptions = model.held ? [[heldEntry, `${formatEntry(heldEntry)} (pending approval)`]] : [];
        return [[model.name, `${model.name} (${remark})`], ...heldOptions];
      })
      .filter(([entry]) => !entries.includes(entry));
  }

  /** @param {string[][]} options */
  function renderControls(options) {
    /** @type {(event: { target: HTMLSelectElement }) => void} */
    const onchange = ({ target }) => setSelection([...entries, target.value], view);
    const chips = entries.map((entry) => {
      const onclick = () => setSelection(entries.toSpliced(entries.indexOf(entry), 1), view);
      return h("button.chip", { onclick, "aria-label": `Remove ${formatEntry(entry)}` }, formatEntry(entry), " ×");
    });
    fill(
      controls,
      h("div.row.chips", chips),
      h("div.fields", field("Add a model", select({ onchange, "data-key": "add" }, [["", "Choose…"], ...options]))),
      h(
        "div",
        choice("Forecasts", VIEWS, view, (/** @type {string} */ selected) => setSelection(entries, selected)),
      ),
      note(
        view === "published"
          ? "Only what each model really published. A named version is scored after its last training date."
          : "Each model is refitted on its schedule through the past, on only what was known at each close.",
        entries.length < 2 && " Choose at least two models of the same prices.",
      ),
    );
  }

  /** Updates only what has changed, so that a poll neither closes the open menu nor repeats the ranking. */
  function render() {
    const options = listOptions();
    const newControlsKey = JSON.stringify([entries, view, options]);
    const newRankingKey = JSON.stringify([entries, view, entries.map(findModel)]);
    if (newControlsKey !== controlsKey) renderControls(options);
    if (newRankingKey !== rankingKey) reply.run();
    [controlsKey, rankingKey] = [newControlsKey, newRankingKey];
  }

  async function refresh() {
    try {
      const response = await getState("models");
      if (!response) return;
      models = response.models;
      render();
    } catch (error) {
      controlsKey = "";
      fill(controls, failure("The models could not be listed", error));
    }
  }

  return {
    title: "Compare models",
    element: [h("h1", "Compare models"), card("Models to compare", null, controls), reply.element],
    refresh,
    concerns: (/** @type {{ model: string }} */ event) => entries.some((entry) => entry.split("@")[0] === event.model),
  };
}
