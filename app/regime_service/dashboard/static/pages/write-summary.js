// Describes the result of a dataset write, or of its dry run.

import { count, day } from "../ui/format.js";
import { notice, reasons } from "../ui/pieces.js";
import { formatNote, formatNotes } from "../ui/words.js";

/**
 * @typedef {object} WriteResult The API's `IngestionResult`.
 * @property {boolean} changed
 * @property {boolean} dry_run
 * @property {number} revision
 * @property {string | null} etag
 * @property {number} added
 * @property {number} corrected
 * @property {number} removed
 * @property {number | null} overlapping
 * @property {string} last_date
 * @property {{ last_end: string | null } | null} intraday
 * @property {Record<string, string>} held_back
 * @property {unknown[]} doubts
 * @property {Record<string, { changed_days: string[] }>} models
 */

/**
 * Returns the end of a dataset's last intraday row, or else its last date.
 * @param {Pick<WriteResult, "last_date" | "intraday">} dataset
 */
export const getDataEnd = (dataset) => dataset.intraday?.last_end ?? dataset.last_date;

/**
 * Returns the counts of `result`, such as "5 rows added, 1 row corrected".
 * @param {WriteResult} result
 */
export function formatChangeCounts(result) {
  const verbs = /** @type {const} */ (["added", "corrected", "removed"]);
  const tense = result.dry_run ? "will be " : "";
  const counts = verbs.filter((verb) => result[verb]).map((verb) => `${count(result[verb], "row")} ${tense}${verb}`);
  return counts.join(", ") || (result.dry_run ? "No value will change" : "No value changed");
}

/**
 * Builds a notice whose title names a rejected series or an anomaly before any count.
 * @param {WriteResult} result
 * @param {unknown[]} children Appended to the notice.
 */
export function buildWriteSummary(result, ...children) {
  const rejectedSeries = Object.keys(result.held_back);
  const verb = result.dry_run ? "will be" : "was";
  const counts = result.changed ? formatChangeCounts(result) : "Nothing new in this file";
  const warning = rejectedSeries.length
    ? `Only part of the file ${verb} stored: ${rejectedSeries.length} series ${result.dry_run ? "will be " : ""}rejected`
    : result.doubts.length > 0 && `An anomaly ${verb} stored, and is left out until you resolve it`;
  /** @param {string} series */
  function formatRejection(series) {
    const cause = formatNote(result, `held_back.${series}`);
    return cause.includes(`\`${series}\``) ? cause : `\`${series}\`: ${cause}`;
  }
  const restatedCount = Object.values(result.models).filter((effect) => effect.changed_days.length).length;
  return notice(
    warning ? "caution" : "plain",
    warning || counts,
    reasons(rejectedSeries.map(formatRejection)),
    warning && `${rejectedSeries.length ? "In the other series: " : ""}${counts}. `,
    result.overlapping ? `Already stored: ${count(result.overlapping, "date")} of the file. ` : null,
    `The data ${result.dry_run ? "will end" : "now ends"} on ${day(getDataEnd(result))}.`,
    restatedCount > 0 && ` Earlier answers changed for ${count(restatedCount, "model")}.`,
    reasons(formatNotes(result, "notes")),
    children,
  );
}
