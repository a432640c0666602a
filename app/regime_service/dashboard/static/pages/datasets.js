// The stored datasets, and the revisions of one, any of which can be restored.

import { buildPrecondition, get, getState, send } from "../server/api.js";
import { ask } from "../ui/dialog.js";
import { fill, h, part } from "../ui/dom.js";
import { count, day, instant, number } from "../ui/format.js";
import { annotated, badge, card, failure, note, notice, table } from "../ui/pieces.js";
import { adminKeyHeld, isAdmin } from "./keys.js";
import { formatChangeCounts, getDataEnd } from "./write-summary.js";

const PAGE_SIZE = 50;

/** @type {Record<string, string>} */
const KIND_TITLES = {
  upload: "File uploaded",
  push: "Rows added",
  correct: "Rows corrected",
  refresh: "Fetched from the provider",
  settle: "Anomaly resolved",
  revert: "Reverted",
};

/** @type {Record<string, string>} */
const VERDICT_TITLES = { real: "a real move", split: "a split", missing: "a bad tick, left out" };

/**
 * @typedef {object} Dataset
 * @property {string} name
 * @property {number} revision
 * @property {string[]} columns
 * @property {string} first_date
 * @property {string} last_date
 * @property {{ last_end: string | null } | null} intraday
 * @property {string} updated_at
 * @property {string} etag
 * @typedef {object} Revision
 * @property {number} revision
 * @property {string} at
 * @property {string} actor
 * @property {string} kind
 * @property {number | null} added
 * @property {number | null} corrected
 * @property {number | null} removed
 * @property {{ verdict?: string, date?: string, column?: string, ratio?: number, split?: number, confirmed?: boolean,
 *   replaced?: boolean, reverted_to?: number }} detail
 */

/** @param {string} name */
export const buildDatasetLink = (name) => `#/datasets/${encodeURIComponent(name)}`;

/**
 * Creates a page whose content only an admin key may read.
 * @template T
 * @param {string} title
 * @param {unknown[]} header
 * @param {() => Promise<T>} load
 * @param {(data: T) => unknown} render
 */
function createAdminPage(title, header, load, render) {
  const keyButton = h("button", { onclick: adminKeyHeld }, "Enter an admin key");
  const content = part(
    h("div.stack", note("Loading…")),
    (/** @type {T | null} */ data, /** @type {string} */ message) => {
      if (message) return failure("This could not be loaded", { message });
      return data ? render(data) : notice("plain", "This takes an admin key", h("div.row", keyButton));
    },
  );
  let wasAdmin = isAdmin();

  async function refresh() {
    try {
      if ((await getState("key")) !== undefined) content.show(isAdmin() ? await load() : null);
    } catch (error) {
      content.show(null, /** @type {Error} */ (error).message);
    }
  }

  function tick() {
    if (wasAdmin !== isAdmin()) refresh();
    wasAdmin = isAdmin();
  }

  return { title, element: [header, content.element], refresh, tick, concerns: () => true };
}

/** @param {Dataset[]} datasets */
function renderDatasets(datasets) {
  if (!datasets.length) return notice("plain", "No datasets yet", "A new model stores its file or symbol as one.");
  const rows = datasets.map((dataset) => [
    h("a", { href: buildDatasetLink(dataset.name), "data-key": dataset.name }, dataset.name),
    number(dataset.columns.length),
    day(dataset.first_date),
    day(getDataEnd(dataset)),
    number(dataset.revision),
    instant(dataset.updated_at),
  ]);
  const headings = ["Dataset", "Columns", "First row", "Last row", "Revision", "Last changed"];
  return card("Stored data", "Open one to see its revisions and decisions.", table("Datasets", headings, rows));
}

export const createDatasetsPage = () =>
  createAdminPage("Datasets", [h("h1", "Datasets")], () => get("admin/datasets"), renderDatasets);

/**
 * Returns the decision that a revision records, if any.
 * @param {Revision["detail"]} detail
 */
function describeDecision({ verdict, date, column, ratio, split, confirmed, replaced, reverted_to: revertedTo }) {
  const subject = [column, day(date)].filter(Boolean).join(" on ");
  return [
    verdict && `${subject} is ${VERDICT_TITLES[verdict] ?? verdict}`,
    (ratio ?? split) && `${ratio ?? split} new shares for each old one`,
    confirmed && "Any anomaly in it was confirmed as real",
    replaced && "It replaced all earlier data",
    revertedTo && `To revision ${revertedTo}`,
  ]
    .filter(Boolean)
    .join("; ");
}

/** @param {string} name */
export function createRevisionsPage(name) {
  const path = `datasets/${encodeURIComponent(name)}`;
  const outcome = h("div", { role: "status" });
  /** @type {(number | null)[]} The `before` parameter of each page up to the visible one. */
  const cursors = [null];

  /**
   * Shows the dry run of a revert, and applies it on confirmation unless `dataset` has changed since it was read.
   * @param {Dataset} dataset
   * @param {number} revision
   */
  async function revertDataset(dataset, revision) {
    /** @type {(query: object) => Promise<import("./write-summary.js").WriteResult>} */
    const sendRevert = (query) => send("POST", `${path}/revert`, { revision }, query, buildPrecondition(dataset.etag));
    async function applyRevert() {
      const result = await sendRevert({});
      const summary = `${formatChangeCounts(result)}. The data now ends on ${day(getDataEnd(result))}.`;
      fill(outcome, notice("plain", `Revision ${revision} was restored`, summary));
      cursors.length = 1;
    }
    fill(outcome);
    try {
      const dryRun = await sendRevert({ dry_run: true });
      const body = [
        notice("plain", formatChangeCounts(dryRun), `The data will end on ${day(getDataEnd(dryRun))}.`),
        h(
          "p",
          `Its values and decisions return to what they were, and every model that reads ${name} is recomputed. A model
          that was fitted on the later data returns to its earlier version. This is a new revision, so it can be undone.`,
          name.includes(":") && " The provider’s next fetch brings its own data back.",
        ),
      ];
      await ask({ title: `Revert to revision ${revision}?`, body, action: "Revert", act: applyRevert });
    } catch (error) {
      fill(outcome, failure("Nothing was reverted", error));
    }
    if (outcome.firstChild) outcome.scrollIntoView({ block: "nearest" });
    page.refresh();
  }

  /** @type {(data: [Dataset, Revision[]]) => unknown} */
  function renderRevisions([dataset, revisions]) {
    /** @type {(label: string, onclick: () => unknown, accessibleName?: string) => Element} */
    const buildButton = (label, onclick, accessibleName = label) =>
      h("button", { onclick, "aria-label": accessibleName, "data-key": accessibleName }, label);
    const rows = revisions
      .slice(0, PAGE_SIZE)
      .map(({ revision, kind, detail, at, actor, ...counts }) => [
        annotated(`${revision}. ${KIND_TITLES[kind] ?? kind}`, describeDecision(detail)),
        annotated(instant(at), actor),
        ...[counts.added, counts.corrected, counts.removed].map((rowCount) => number(rowCount)),
        revision === dataset.revision
          ? badge("serving", "Current")
          : buildButton("Revert to this", () => revertDataset(dataset, revision), `Revert to revision ${revision}`),
      ]);
    const headings = ["Revision", "When, and by whom", "Rows added", "Corrected", "Removed", ""];
    const showOlder = () => cursors.push(revisions[PAGE_SIZE - 1].revision) && page.refresh();
    return card(
      "Revisions",
      `${count(dataset.columns.length, "column")}, from ${day(dataset.first_date)} to ${day(getDataEnd(dataset))}. Every
        write and every decision on an anomaly is listed, newest first.${dataset.intraday ? " An upload counts trading days as its rows." : ""}`,
      table("Revisions", headings, rows, "figures.revisions"),
      h(
        "div.row",
        cursors.length > 1 && buildButton("Newer", () => cursors.pop() && page.refresh()),
        revisions.length > PAGE_SIZE && buildButton("Older", showOlder),
      ),
    );
  }

  const load = () =>
    Promise.all([
      get(`admin/${path}`),
      get(`admin/${path}/revisions`, { before: cursors.at(-1), limit: PAGE_SIZE + 1 }),
    ]);
  const header = [h("nav", h("a.back", { href: "#/datasets" }, "All datasets")), h("h1", name), outcome];
  const page = createAdminPage(name, header, load, renderRevisions);
  return page;
}
