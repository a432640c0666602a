// The panels that describe one version of a model, and the requests that fill them.

import { evaluationPanel, noEvaluationPanel } from "../panels/evaluation.js";
import { forecastPanel, horizonOf } from "../panels/forecast.js";
import { historyPanel } from "../panels/history.js";
import { intervalsPanel } from "../panels/intervals.js";
import { buildRegimeForecastPanel } from "../panels/regime-forecast.js";
import { regimePanels } from "../panels/regimes.js";
import { validationPanel } from "../panels/validation.js";
import { get, modelPath } from "../server/api.js";
import { paced } from "../server/pacing.js";
import { session } from "../server/session.js";
import { fill, h, part, prose } from "../ui/dom.js";
import { failure } from "../ui/pieces.js";
import { reportButton } from "./downloading.js";

// The server evaluates nothing shorter.
const FEWEST_ANSWERS = 11;

/** `share(learned)` is told what other panels need too: `perYear`, the bars in a year, or `line`, the timeline. */
export function versionFigures(name, share) {
  let version, by, hasIntervals, described, evaluated, answer;
  const read = (view, query) => get(modelPath(name, `/${view}`), { version, ...query });

  const history = historyPanel((view) => read("timeline", { view }), () => by, () => answer.inputs);
  const forecast = part(h("div"), (ahead, perYear, message) =>
    message ? failure("No forecast", { message }) : (ahead.quantiles ? forecastPanel : buildRegimeForecastPanel)(ahead, perYear, by),
  );
  const regimes = part(h("div.stack"), (states, transitions, message) =>
    message ? failure("The regimes could not be loaded", { message }) : regimePanels(states, transitions, by, answer.inputs),
  );
  const intervals = part(h("div"), (posterior, perYear) => posterior && intervalsPanel(posterior, perYear, by));
  const evaluation = part(h("div.stack"), (record, perYear, reason) =>
    record
      ? [evaluationPanel(record, perYear, by), validationPanel(record, perYear, by, reportButton(name, record.version))]
      : noEvaluationPanel(prose(reason)),
  );
  evaluation.show(null, null, "Computing the track record…");

  // While the server is out of reach, the last figures stay: the page says that they are unconfirmed.
  const toldIn = (panel) => (error) => {
    if (error.code !== "unreachable" || !session.lostSince) panel.show(null, null, error.message);
  };

  async function showRegimes() {
    const [states, transitions] = await Promise.all([read("states"), read("transitions")]);
    described = states;
    share({ perYear: states.periods_per_year });
    regimes.show(states, transitions);
  }

  async function showForecast() {
    const perYear = described.periods_per_year;
    const horizon = answer.next_volatility === null ? Math.round(perYear) : horizonOf(perYear);
    forecast.show(await read("forecast", { horizon, allow_stale: true }), perYear);
  }

  // The costliest request is made only when the answer or the history behind it has changed.
  async function showEvaluation() {
    const replay = await read("timeline", { view: "walk_forward" });
    share({ line: replay });
    const stamp = JSON.stringify(answer);
    if (replay === evaluated?.replay && stamp === evaluated.stamp) return;
    if (answer.next_volatility === null) fill(evaluation.element, h("div.row", reportButton(name, version)));
    else if (replay.regime.length < FEWEST_ANSWERS)
      evaluation.show(null, null, "There is none yet. It takes a longer history, and a fit that passes its checks.");
    else evaluation.show(await read("evaluation"), described.periods_per_year);
    evaluated = { replay, stamp };
  }

  const refreshEvaluation = paced(async () => {
    const asked = version;
    await showEvaluation().catch((error) => {
      evaluated = null;
      toldIn(evaluation)(error);
    });
    settled(asked, evaluation);
  }, 0);

  // A panel stays dimmed for as long as it may hold another version's figures.
  function settled(asked, ...panels) {
    if (asked === version) panels.forEach((panel) => panel.element.removeAttribute("aria-busy"));
  }

  const refresh = paced(async () => {
    const asked = version;
    // The chart is seen first, so the server is asked nothing else until it is drawn.
    await history.refresh();
    await showRegimes().catch(toldIn(regimes));
    if (!described) return;
    await showForecast().catch(toldIn(forecast));
    refreshEvaluation();
    intervals.show(hasIntervals && (await read("uncertainty").catch(() => null)), described.periods_per_year);
    settled(asked, history, regimes, forecast, intervals);
  }, 0);

  const elements = {
    history: history.element,
    regimes: regimes.element,
    forecast: forecast.element,
    intervals: intervals.element,
    evaluation: evaluation.element,
  };

  function show(summary, shownAnswer) {
    answer = shownAnswer;
    if (version && version !== summary.version)
      Object.values(elements).forEach((element) => element.setAttribute("aria-busy", "true"));
    [version, by, hasIntervals] = [summary.version, summary.spec.by, summary.has_intervals];
    refresh();
  }

  return { elements, show };
}
