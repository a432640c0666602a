// The panels of a model's page that follow its answer: monitoring, similar periods and the growth-inflation plane.

import { positionOf } from "../charts/viewport.js";
import { buildAlertNotice, buildMonitoringPanel } from "../panels/monitoring.js";
import { buildQuadrantPanel } from "../panels/quadrant-plane.js";
import { createSimilarPeriodsPanel } from "../panels/similar-periods.js";
import { get, modelPath } from "../server/api.js";
import { fill, h } from "../ui/dom.js";
import { barName } from "../ui/format.js";
import { replyArea } from "../ui/forms.js";
import { regimeLabel } from "../ui/regimes.js";

/**
 * @typedef {Parameters<typeof buildQuadrantPanel>[0]} Timeline
 * @typedef {{ version: number, by: string, next_volatility: number | null }} Answer
 */

/**
 * @param {string} name
 * @param {boolean} isPinned Whether the page shows one version. Monitoring spans all versions, so it is then omitted.
 */
export function createModelInsights(name, isPinned) {
  let [version, bar, answerKey] = [0, "", ""];
  /** @type {Timeline | undefined} */
  let shownTimeline;
  const [alert, plane] = [h("div", { role: "status" }), h("div")];
  const similar = createSimilarPeriodsPanel(() =>
    get(modelPath(name, "/similar-periods"), { version, allow_stale: true }),
  );

  /** @param {import("../panels/monitoring.js").Monitoring} response */
  function renderMonitoring(response) {
    fill(alert, buildAlertNotice(response));
    return buildMonitoringPanel(response, bar);
  }
  const monitoring = replyArea("No live monitoring", () => get(modelPath(name, "/monitoring")), renderMonitoring);

  /**
   * Updates the panels if `answer` or the walk-forward `timeline` has changed.
   * @param {Answer} answer
   * @param {number | undefined} periodsPerYear
   * @param {Timeline | undefined} timeline
   */
  function show(answer, periodsPerYear, timeline) {
    const newAnswerKey = JSON.stringify(answer);
    if (!periodsPerYear || !timeline || (newAnswerKey === answerKey && timeline === shownTimeline)) return;
    [version, bar, answerKey, shownTimeline] = [answer.version, barName(periodsPerYear), newAnswerKey, timeline];
    const { dates, first, regime, states } = timeline;
    fill(plane, answer.by === "quadrant" && buildQuadrantPanel(timeline));
    if (answer.next_volatility !== null && !isPinned) monitoring.run();
    similar.show(bar, (date) => {
      const state = states[regime[positionOf(dates, date) - first]];
      return state ? regimeLabel(state, states, answer.by) : "–";
    });
  }

  return { alert, plane, similar: similar.element, monitoring: monitoring.element, show };
}
