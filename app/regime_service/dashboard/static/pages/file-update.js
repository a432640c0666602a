// Updates a dataset from a file: a dry run shows what will change, and the write can be undone.

import { buildPrecondition, get, send } from "../server/api.js";
import { ask } from "../ui/dialog.js";
import { fill, h, prose } from "../ui/dom.js";
import { day } from "../ui/format.js";
import { numberInput } from "../ui/forms.js";
import { card, failure, field, note, notice, select } from "../ui/pieces.js";
import { othersNotice } from "./notices.js";
import { settle } from "./settling.js";
import { fileChooser } from "./upload.js";
import { buildWriteSummary, formatChangeCounts, getDataEnd } from "./write-summary.js";

/** @typedef {import("./write-summary.js").WriteResult} WriteResult */
/** @typedef {Record<string, string | number | boolean | null>} Query */
/** @typedef {{ method: string, path: string, file: File, query: Query }} WriteRequest */
/** @typedef {Error & { code: string, reason: string, remedies?: object, fields: { series?: string } }} Problem */
/** @typedef {{ prices: string | null, understood: { first: string, columns: Record<string, string> } }} Preview */
/** @typedef {{ file: File, options: Query, column: string | null, preview: Preview }} ChosenFile */
/** @typedef {{ dataset: string, is_wide: boolean, last_date: string, columns: string[], others: string[] }} Feed */

// The names that the reader gives to a file's only series if its heading is no ticker.
const UNNAMED_SERIES = ["close", "value"];

/** @type {Record<string, string>} */
const ERROR_TITLES = {
  conflicting_rows: "The file disagrees with stored rows",
  suspect_data: "These rows look wrong",
  future_date: "The file has a date that has not closed yet",
};

/**
 * The label of the `confirm` option, by the error's `reason`. It is offered for no other reason.
 * @type {Record<string, string>}
 */
const CONFIRM_LABELS = {
  anomalous_value: "Add them as real moves",
  market_closed: "Add that date anyway",
  duplicate_period: "Add that date anyway",
};

/** @type {(label: string, onclick: () => unknown) => Element} */
const buildButton = (label, onclick) => h("button", { type: "button", onclick }, label);

/**
 * Builds the card that updates one dataset of `model`.
 * @param {string} model
 * @param {Feed} feed
 * @param {string} title
 */
export function buildFileUpdateCard(model, feed, title) {
  /** @type {ChosenFile | null} */
  let chosen = null;
  let lastDate = feed.last_date;
  let previewCount = 0;
  const datasetPath = `datasets/${feed.dataset}`;
  const [extent, targetField, outcome] = [h("span"), h("div.fields"), h("div.stack", { role: "status" })];
  const openModel = () => location.assign(`#/models/${model}`);
  const modelLink = () => h("a.button", { href: `#/models/${model}` }, `See ${model}`);

  /** @param {string} date */
  function showLastDate(date) {
    lastDate = date;
    fill(extent, `Dataset ${feed.dataset}, up to ${day(date)}. Give a file of the new rows, or of the whole history.`);
  }

  /** @param {ChosenFile | null} file */
  function selectFile(file) {
    chosen = file;
    previewCount++;
    fill(outcome);
    fill(targetField);
    if (!file) return;
    if (!(feed.is_wide && UNNAMED_SERIES.includes(file.preview.prices ?? ""))) return previewWrite({});
    const defaultTarget = feed.columns.length === 1 ? feed.columns[0] : "";
    const options = (defaultTarget ? [] : [["", "Choose…"]]).concat(feed.columns.map((column) => [column, column]));
    const target = /** @type {HTMLSelectElement} */ (select({}, options, defaultTarget));
    target.onchange = () => (target.value ? previewWrite({ into: target.value }) : selectFile(file));
    fill(targetField, field("Store it as", target, "The file has one series, and the dataset has several."));
    if (defaultTarget) previewWrite({ into: defaultTarget });
  }

  /**
   * Returns the request that would store `file`, and the result of its dry run. An overlapping file is merged, which
   * follows a new adjustment for dividends or splits. If that would drop a stored row, its rows are appended instead.
   * @param {ChosenFile} file
   * @param {Query} choices
   * @returns {Promise<[WriteRequest, WriteResult]>}
   */
  async function planWrite({ file, options, column, preview }, choices) {
    const query = { ...options, ...(column && { column }), ...choices };
    /** @type {(request: WriteRequest) => Promise<[WriteRequest, WriteResult]>} */
    const runDry = async (request) => [
      request,
      await send(request.method, request.path, file, { ...request.query, dry_run: true }),
    ];
    const append = () =>
      runDry({ method: "POST", path: `${datasetPath}/rows`, file, query: { ...query, study: true } });
    if (preview.understood.first > lastDate || Object.keys(choices).some((name) => name !== "into")) return append();
    return runDry({ method: "PUT", path: datasetPath, file, query }).catch((error) => {
      if (error.code !== "shrinking_dataset") throw error;
      return append();
    });
  }

  /** @param {Query} choices The options that the user has chosen after earlier errors. */
  async function previewWrite(choices) {
    if (!chosen) return;
    const [file, previewNumber] = [chosen, ++previewCount];
    fill(outcome, note("Comparing the file with the stored data…"));
    const content = await planWrite(file, choices).then(
      ([request, result]) => {
        const store = h("button.primary", { onclick: () => storeFile(request, result, choices) }, "Store the changes");
        return buildWriteSummary(result, result.changed && h("div.row", store, note("Nothing is stored yet.")));
      },
      (error) => buildRejection(error, file, choices),
    );
    if (previewNumber === previewCount) fill(outcome, content);
  }

  /**
   * @param {Problem} error
   * @param {ChosenFile} file
   * @param {Query} choices
   */
  function buildRejection(error, { preview }, choices) {
    /** @type {(label: string, choice: Query) => Element} */
    const buildRetry = (label, choice) => buildButton(label, () => previewWrite({ ...choices, ...choice }));
    if (error.code === "different_series" || error.code === "large_overwrite") {
      const edit = h("a", { href: `#/models/${model}/edit` }, "edit the model");
      const cause = "Its moves differ from those stored for the same days, so nothing was stored. To use it instead, ";
      return notice("caution", "This file is of another series", cause, edit, ".");
    }
    if (error.code === "unknown_column" && !feed.is_wide && !choices.column && preview.prices) {
      const retry = buildRetry("It is the same series", { column: preview.understood.columns[preview.prices] });
      return notice("caution", "The file’s heading is not the stored one", prose(error.message), h("div.row", retry));
    }
    const remedies = error.remedies ?? {};
    const confirmLabel = "confirm" in remedies && CONFIRM_LABELS[error.reason];
    const isWideFile = feed.is_wide && !preview.prices;
    /** @type {Query} */
    const splitTarget = isWideFile ? { column: error.fields.series ?? null, into: error.fields.series ?? null } : {};
    return notice(
      "caution",
      ERROR_TITLES[error.code] ?? "The rows cannot be stored",
      prose(error.message),
      "split" in remedies && [
        " If it is a bad tick, correct or blank it in the file.",
        buildSplitForm((split) => previewWrite({ ...choices, ...splitTarget, split })),
      ],
      h(
        "div.row",
        "correction" in remedies && buildRetry("Use the file’s values", { correction: true }),
        confirmLabel && buildRetry(confirmLabel, { confirm: true }),
      ),
    );
  }

  /**
   * Stores the file, unless the dataset has changed since `dryRun`.
   * @param {WriteRequest} request
   * @param {WriteResult} dryRun
   * @param {Query} choices
   */
  async function storeFile({ method, path, file, query }, dryRun, choices) {
    fill(outcome, note("Storing…"));
    try {
      /** @type {WriteResult} */
      const result = await send(method, path, file, query, buildPrecondition(dryRun.etag));
      const hasAnomaly = result.doubts.length + Object.keys(result.held_back).length > 0;
      const resolve = hasAnomaly && buildButton("Resolve it", async () => (await settle(model)) && openModel());
      const undo = buildButton("Undo", () => undoWrite(result, dryRun.revision));
      showLastDate(getDataEnd(result));
      fill(outcome, buildWriteSummary(result, h("div.row", resolve, modelLink(), result.changed && undo)));
    } catch (error) {
      const retry = buildButton("Compare the file again", () => previewWrite(choices));
      fill(outcome, failure("The file was not stored", error), h("div.row", retry));
    }
  }

  /**
   * Reverts the dataset to `revision`, unless it has been written since `write`.
   * @param {WriteResult} write
   * @param {number} revision
   */
  function undoWrite(write, revision) {
    async function revertDataset() {
      const dataset = await get(`admin/${datasetPath}`);
      if (dataset.revision !== write.revision)
        throw new Error("The dataset has been written again since. Undoing this update would undo that one too.");
      const result = await send("POST", `${datasetPath}/revert`, { revision }, {}, buildPrecondition(dataset.etag));
      showLastDate(getDataEnd(result));
      const summary = `${formatChangeCounts(result)}. The data now ends on ${day(getDataEnd(result))}.`;
      fill(outcome, notice("plain", "The update was undone", summary, h("div.row", modelLink())));
    }
    const effect = `${feed.dataset} returns to what it was before this file, and its models’ answers are recomputed.`;
    return ask({ title: "Undo this update?", body: h("p", effect), action: "Undo", act: revertDataset });
  }

  showLastDate(lastDate);
  const chooser = fileChooser(selectFile, { takesAll: feed.is_wide });
  return card(title, extent, othersNotice(feed), chooser, targetField, outcome);
}

/** @param {(ratio: number) => unknown} applySplit */
function buildSplitForm(applySplit) {
  const ratio = /** @type {HTMLInputElement} */ (numberInput(null, { min: 1e-9, required: true }));
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    applySplit(ratio.valueAsNumber);
  }
  const hint = "4 for a 4-for-1 split; 0.1 for a 1-for-10.";
  return h("form.row", { onsubmit }, field("New shares for each old one", ratio, hint), h("button", "It is a split"));
}
