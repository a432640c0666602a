// Every model at a glance.

import { getState } from "../server/api.js";
import { now, statusOf } from "../server/session.js";
import { fill, h, part, prose } from "../ui/dom.js";
import { DAY_MS, alphabetically, chance, daysInRegime, formatBarTime, formatRegimeAge, move, number, span } from "../ui/format.js";
import { buildMetadataFilters, buildMetadataLabels, listMetadataValues, matchesMetadata } from "../ui/metadata.js";
import { annotated, badge, failure, modelLink, modelSearch, note, statusName } from "../ui/pieces.js";
import { look, marked, placeOf, regimeLabel, risk, shareBar } from "../ui/regimes.js";
import { remembered } from "../ui/remembering.js";
import { formatNote, formatNotes, sourceName } from "../ui/words.js";
import { loadBoardFilter } from "./board-filter.js";
import { isRunning } from "./notices.js";

const URGENCY = "ok historical fitting behind unconfirmed degraded held stale failed corrupt".split(" ");
const CURRENT_STATUSES = ["ok", "degraded", "unconfirmed"];
const LOOKS = ["calm", "elevated", "stress"];
const GROUPS = { all: "All", warned: "With warnings" };
const yearlyVolatility = ({ answer, periods_per_year: perYear }) =>
  answer.next_volatility === null ? null : answer.next_volatility * Math.sqrt(perYear);
const COLUMNS = {
  Model: ({ name }) => name,
  Regime: ({ answer }) => answer && 10 * risk(answer.regime, ...placeOf(answer)) + answer.probabilities[answer.worst],
  Probability: ({ answer }) => answer?.probabilities[answer.regime],
  "In regime": ({ answer }) => answer && daysInRegime(answer),
  Signal: ({ answer }) => answer && risk(answer.signal, ...placeOf(answer)),
  // A spread's is in its own units, so it has no place among percentages.
  "Volatility a year": (model) => (model.answer?.by === "level" ? null : model.answer && yearlyVolatility(model)),
  "As of": ({ answer }) => answer?.as_of,
  Status: (model) => URGENCY.indexOf(statusOf(model)) + warnings(model).length / 10,
};
const view = remembered("list", { text: "", group: null, column: "Model", descending: false });

export function overviewPage() {
  let models, statuses;
  const filterNotice = h("div");
  // A tile's list must show what the tile counted.
  if (location.hash.includes("?")) Object.assign(view, { text: "", group: null, owner: "", tag: "" });
  let rows = new Map();
  const body = h("tbody");
  const [content, nothing] = [h("div.stack", note("Loading…")), h("p.note.nothing", { role: "status" })];
  const change = (changes) => {
    Object.assign(view, changes);
    draw();
  };
  const search = modelSearch(view.text, (text) => change({ text }));
  const chips = part(h("div.row.chips", { role: "group", "aria-label": "Show only" }), (sizes, chosen) =>
    sizes.map(([group, size, currentCount]) => chip(group, size, currentCount, chosen, change)),
  );
  const metadataFilters = part(h("div.row.metadata-filters"), (values, filter) => buildMetadataFilters(values, filter, change));
  const head = part(h("tr"), (column, descending) =>
    Object.keys(COLUMNS).map((title) => heading(title, column, descending, change)),
  );
  const listing = h(
    "div.stack",
    filterNotice,
    h("div.row.filters", chips.element, metadataFilters.element, search),
    h("div.card.flush", h("table.models", h("thead", head.element), body), nothing),
  );

  function draw() {
    statuses = models.map(statusOf).join();
    if (!models.length && !filterNotice.firstChild) return fill(content, empty());
    if (!listing.isConnected) fill(content, listing);
    metadataFilters.show(listMetadataValues(models.map(({ spec }) => spec)), { owner: view.owner, tag: view.tag });
    const matching = models.filter(({ spec }) => matchesMetadata(spec, view));
    const sizes = groupSizes(matching);
    const currentSizes = groupSizes(matching.filter((model) => CURRENT_STATUSES.includes(statusOf(model))));
    chips.show([...sizes].map(([group, size]) => [group, size, currentSizes.get(group) ?? 0]), view.group);
    head.show(view.column, view.descending);
    const shown = matching.filter(isWanted).sort(order);
    rows = new Map(models.map(({ name }) => [name, rows.get(name) ?? part(h("tr"), cells)]));
    for (const model of shown) {
      const [row, status] = [rows.get(model.name), statusOf(model)];
      row.element.className = `is-${status}`;
      row.show(model, status, status === "stale" && overdue(model.answer));
    }
    const elements = shown.map(({ name }) => rows.get(name).element);
    if (elements.length !== body.children.length || elements.some((row, at) => row !== body.children[at]))
      fill(body, elements);
    fill(nothing, !shown.length && "No model matches.");
  }

  async function refresh() {
    try {
      const reply = await getState("models");
      if (!reply) return;
      const filter = await loadBoardFilter();
      if (filter?.notice.textContent !== filterNotice.textContent) fill(filterNotice, filter?.notice);
      models = reply.models.filter(({ name }) => !filter || filter.names.has(name));
      draw();
    } catch (error) {
      fill(content, failure("The models could not be listed", error));
    }
  }

  return {
    title: "Models",
    element: [
      h("div.heading", h("h1", "Models"), h("a.button.primary.changes", { href: "#/new" }, "New model")),
      content,
    ],
    refresh,
    concerns: () => true,
    tick: () => models && statuses !== models.map(statusOf).join() && draw(),
  };
}

function warnings({ answer, held, job, fetch_errors: fetchErrors }) {
  if (!answer) return [];
  return [
    answer.novelty.out_of_range && "Out of range",
    held && `Version ${held.version} pending approval`,
    job?.state === "failed" && "Retrain failed",
    Object.keys(fetchErrors).length > 0 && "Fetch failed",
  ].filter(Boolean);
}

/** A model counts towards the signal that its row shows. That group is its look and name. */
function groupsOf(model) {
  const [status, { answer }] = [statusOf(model), model];
  return [
    null,
    ...(answer ? [`${look(answer.signal, ...placeOf(answer))}:${answer.signal.replace(/_\d+$/, "")}`] : []),
    status,
    ...(warnings(model).length ? ["warned"] : []),
  ];
}

function groupSizes(models) {
  const groups = models.flatMap(groupsOf);
  const regimes = LOOKS.flatMap((one) =>
    [...groups, view.group].filter((group) => group?.startsWith(`${one}:`)).sort(),
  );
  const sizes = new Map([null, ...regimes, "warned", ...URGENCY.toReversed()].map((group) => [group, 0]));
  groups.forEach((group) => sizes.set(group, sizes.get(group) + 1));
  return new Map([...sizes].filter(([group, size]) => (size || group === view.group) && group !== "ok"));
}

const sought = () => view.text.trim().toLowerCase();

/** Any part of a name matches, and the start of a symbol, dataset or column. A provider does only with its colon. */
function isWanted(model) {
  const [text, { prices, column, assets }] = [sought(), model.spec ?? {}];
  const sources = [prices ?? "", column ?? "", ...(Array.isArray(assets) ? assets : [])].map((one) => one.toLowerCase());
  const words = text.includes(":")
    ? sources
    : sources.flatMap((one) => [/^\w+:/, /^\w+:\^/].map((start) => one.replace(start, "")));
  const matches = model.name.toLowerCase().includes(text) || words.some((word) => word.startsWith(text));
  return matches && groupsOf(model).includes(view.group);
}

function order(one, other) {
  const [isOne, isOther] = [one, other].map(({ name }) => name.toLowerCase() === sought());
  if (isOne !== isOther) return isOther - isOne;
  const [a, b] = [one, other].map(COLUMNS[view.column]);
  if (a == null || b == null) return (a == null) - (b == null);
  return (typeof a === "string" ? alphabetically(a, b) : a - b) * (view.descending ? -1 : 1);
}

function chip(group, size, currentCount, chosen, change) {
  const [own, signal] = group?.split(":") ?? ["all"];
  const name = signal ? [marked(signal, own), " signal"] : (GROUPS[own] ?? statusName(own));
  const attributes = { "aria-pressed": String(group === chosen), "data-key": `group ${group}` };
  const remark = signal && currentCount < size && h("span.muted", ` (${number(currentCount)} current)`);
  return h("button.chip", { ...attributes, onclick: () => change({ group }) }, name, " ", h("b", number(size)), remark);
}

function heading(title, column, descending, change) {
  const isSorted = title === column;
  const onclick = () => change({ column: title, descending: isSorted ? !descending : title !== "Model" });
  return h(
    "th",
    { scope: "col", "aria-sort": isSorted && (descending ? "descending" : "ascending") },
    h("button", { onclick, "data-key": title }, title),
  );
}

const overdue = ({ status, detail, valid_until: due }) =>
  status === "stale" && detail && !(now() > Date.parse(due))
    ? "Data anomaly"
    : `${span((now() - Date.parse(due)) / DAY_MS)} overdue`;

function whyNoAnswer(model) {
  const { status, held, job } = model;
  const why = {
    failed: job && formatNote(job, "error"),
    held: held && formatNotes(held, "reasons").join(" "),
    fitting: "Being fitted for the first time.",
  };
  return why[status] ?? formatNote(model, "detail");
}

function cells(model, status, lateness) {
  const { name, answer, spec } = model;
  const title = h("th", { scope: "row" }, annotated(modelLink(name), spec && sourceName(spec)), buildMetadataLabels(spec));
  const remarks = [lateness, ...warnings(model), answer && isRunning(model.job) && "Retraining"].filter(Boolean);
  const state = h("td.state", annotated(badge(status), remarks.join(" · ")));
  if (!answer) return [title, h("td.why", { colspan: 6 }, prose(whyNoAnswer(model))), state];
  const [states, by] = placeOf(answer);
  const values = [
    regimeLabel(answer.regime, states, by),
    h("span.likelihood", h("span", chance(answer.probabilities[answer.regime])), shareBar(answer.probabilities, by)),
    formatRegimeAge(answer),
    regimeLabel(answer.signal, states, by),
    annotated(move(yearlyVolatility(model), by), by === "level" && "in its own units"),
    h("span.bar-time", formatBarTime(answer.as_of, spec?.timezone ?? "UTC")),
  ];
  return [
    title,
    values.map((value, at) => h("td.value", { "data-title": Object.keys(COLUMNS)[at + 1] }, value)),
    state,
  ];
}

function empty() {
  return h(
    "div.card.gate",
    h("h2", "No models yet"),
    note("Make one from a file of prices, or from a symbol such as ^GSPC."),
    h("a.button.primary.changes", { href: "#/new" }, "Make the first model"),
  );
}
