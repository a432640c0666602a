// One model: its answer, the evidence for it, and its versions.

import { answerNotes, answerPanel, rangeWarning } from "../panels/answer.js";
import { driversPanel } from "../panels/drivers.js";
import { inputsPanel } from "../panels/inputs.js";
import { getRecentValues } from "../panels/observations.js";
import { versionsPanel } from "../panels/versions.js";
import { QUICK_MS, get, getState, modelPath } from "../server/api.js";
import { paced } from "../server/pacing.js";
import { statusOf } from "../server/session.js";
import { setPageZone } from "../ui/bar-times.js";
import { fill, h, part } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { buildMetadataLabels } from "../ui/metadata.js";
import { badge, failure, note, notice } from "../ui/pieces.js";
import { describeBars, modelName, sourceName } from "../ui/words.js";
import { discard, promote, promotionName, remove, retrain, stop } from "./actions.js";
import { buildComparisonLink } from "./comparison.js";
import { versionFigures } from "./figures.js";
import { isAdmin } from "./keys.js";
import { createModelInsights } from "./model-insights.js";
import { freshnessNotice, heldNotice, isRunning, pendingNotice, progressNotice, troubleNotices } from "./notices.js";
import { modelQuestions } from "./questions.js";
import { settle } from "./settling.js";

/** `pinned` is a version to look at in place of the one that is served. */
export function modelPage(name, pinned) {
  let state, registry, pinnedAnswer, pinnedFault, job, perYear, line, versionChanged, isClosed;
  const home = `#/models/${name}`;
  const summaryOf = (number) => registry?.versions.find((one) => one.version === number);

  const link = (text, place) => h("a.button.changes", { href: `${home}/${place}`, "data-key": text }, text);
  const button = (text, act) =>
    h("button.changes", { "data-key": text, onclick: () => act().then(refresh) }, text);
  const promotion = (version, current, text = promotionName(version, current)) =>
    button(text, () => promote(state, version));
  const backToModel = h("a", { href: home }, "Back to the model");
  const lookAt = (number) => h("a.button", { href: `${home}/versions/${number}` }, `Look at version ${number}`);
  const buildCompareButton = (number) =>
    state.version && state.spec.prices &&
    h("a.button", { href: buildComparisonLink([name, `${name}@${number}`]) }, `Compare with version ${state.version}`);

  const about = (spec, shown, version) =>
    [sourceName(spec), describeBars(spec), modelName(spec), shown && count(shown.states.length, "regime"), version && `version ${version}`]
      .filter(Boolean)
      .join(" · ");
  const heading = part(h("div.heading"), (status, spec, shown, earlier, current, isBusy, metadata) => [
    h(
      "div",
      h("div.row", h("h1", name), badge(status)),
      spec && note(about(spec, shown, pinned ?? current)),
      metadata?.description && h("p.note.description", metadata.description),
      buildMetadataLabels(metadata),
    ),
    h(
      "div.row.actions.changes",
      link("Update data", "data"),
      link("Edit", "edit"),
      earlier && promotion(earlier, current, "Roll back"),
      !isBusy && button(status === "failed" ? "Try again" : "Retrain", () => retrain(state)),
      button("Remove", () => remove(state)),
    ),
  ]);
  const notices = part(h("div.stack", { role: "status" }), (model, answer, status, held) => [
    answer && freshnessNotice(answer, status, button("Resolve it", () => settle(name))),
    pinned && pinned !== model.version &&
      notice("caution", `You are looking at version ${pinned}, which is not being served`, backToModel),
    !pinned && versionChanged && answer &&
      notice("plain", `Version ${model.version} is now being served`, "The figures below are its own."),
    answer && [rangeWarning(answer), answerNotes(answer.notes)],
    troubleNotices(model),
    model.pending && pendingNotice(model, !held && button("Discard", () => discard(state))),
    held &&
      heldNotice(
        model.held,
        pinned !== held.version && lookAt(held.version),
        buildCompareButton(held.version),
        promotion(held, model.version),
        button("Discard", () => discard(state)),
      ),
  ]);
  const progress = part(h("div"), (running, isFirst) =>
    isRunning(running) && progressNotice(running, isFirst, button("Stop", () => stop(running))),
  );
  const answerPart = part(h("div"), answerPanel);
  const evidence = part(h("div.halves"), (answer, status, calendar, recent) => [
    driversPanel(answer, recent),
    inputsPanel(answer, status, calendar, recent),
  ]);
  const versions = part(h("div"), (listed) => {
    const buttons = (one) =>
      !one.current && [pinned !== one.version && lookAt(one.version), buildCompareButton(one.version), promotion(one, listed.current)];
    return listed?.versions.length + listed?.corrupt.length > 0 && versionsPanel(listed, buttons);
  });

  const figures = versionFigures(name, (learned) => {
    [perYear, line] = [learned.perYear ?? perYear, learned.line ?? line];
    draw();
  });
  const { history, regimes, forecast, intervals, evaluation } = figures.elements;
  const basketSubjects = h("span");
  const aboutBasket = note("A basket’s ", basketSubjects, " are those of an index in which each asset has the same risk. It cannot be traded.");
  const questions = modelQuestions(name);
  const insights = createModelInsights(name, Boolean(pinned));
  const body = h(
    "div.stack",
    { hidden: true },
    insights.alert,
    answerPart.element,
    insights.plane,
    aboutBasket,
    history,
    regimes,
    forecast,
    questions.ahead,
    evidence.element,
    insights.similar,
    intervals,
    insights.monitoring,
    evaluation,
    questions.backtest,
  );
  const problem = h("div", { role: "alert" });
  const whole = h("div.stack", heading.element, notices.element, progress.element, body, versions.element);

  function draw() {
    if (!state) return;
    const answer = pinned ? pinnedAnswer : state.answer;
    const status = statusOf({ status: answer?.status ?? state.status, answer });
    const shown = summaryOf(pinned ?? state.version);
    setPageZone((shown?.spec ?? state.spec)?.timezone);
    // The versions are read after the state. Until they agree on which is served, they are not shown.
    const listed = registry?.current === state.version ? registry : null;
    const earlier = listed?.versions.find((one) => one.promoted_at && one.version < state.version);
    heading.show(status, shown?.spec ?? state.spec, shown, earlier, state.version, isRunning(state.job), state.spec);
    notices.show({ ...state, job: { ...state.job, progress: 0 } }, answer, status, summaryOf(state.held?.version), shown?.spec.timezone);
    progress.show(job?.id === state.job?.id && isRunning(state.job) ? job : state.job, !state.version);
    versions.show(listed);
    [body.hidden, body.dataset.status] = [!answer, status];
    aboutBasket.hidden = !state.spec?.assets;
    basketSubjects.textContent = answer?.next_correlation == null ? "regime, prices and forecasts" : "prices and price forecasts";
    if (!answer) return;
    answerPart.show(answer, status, perYear ?? state.periods_per_year, shown?.spec.kind);
    questions.show(answer, shown?.spec, perYear, line);
    insights.show(answer, perYear, line);
    evidence.show(answer, status, state.spec?.calendar, getRecentValues(line, answer));
  }

  function report(error) {
    if (error.code === "unreachable") return;
    whole.hidden = error.code === "unknown_model";
    fill(
      problem,
      whole.hidden
        ? notice("plain", `There is no model called ${name}`, "It may have been removed.")
        : failure("Part of this page could not be loaded", error),
    );
  }

  // Apart from `refresh`, so that a slow reply here never delays a new answer.
  const refreshDetails = paced(async () => {
    try {
      if (isRunning(state.job) && isAdmin()) job = await get(`admin/jobs/${state.job.id}`);
      registry = await get(modelPath(name, "/versions"));
      if (pinnedFault && !pinnedAnswer) throw pinnedFault;
      fill(problem);
    } catch (error) {
      report(error);
    }
    draw();
    const shown = summaryOf(pinned ?? state.version);
    if (shown && !body.hidden && !isClosed) figures.show(shown, pinned ? pinnedAnswer : state.answer);
  }, 0);

  function keepPinned(error) {
    pinnedFault = error.code === "unreachable" ? null : error;
    return pinnedFault ? undefined : pinnedAnswer;
  }

  async function refresh() {
    // Before the state, whose arrival marks the page as confirmed.
    const pinnedQuery = { version: pinned, allow_stale: true };
    if (pinned) pinnedAnswer = await get(modelPath(name, "/regime"), pinnedQuery, QUICK_MS).catch(keepPinned);
    const reply = await getState(modelPath(name)).catch(report);
    if (!reply) return;
    versionChanged ||= state?.version != null && state.version !== reply.version;
    [state, whole.hidden] = [reply, false];
    draw();
    refreshDetails();
  }

  return {
    title: name,
    element: [h("nav", h("a.back", { href: "#/" }, "All models")), problem, whole],
    refresh,
    tick: draw,
    concerns: (event) => event.model === name,
    isBusy: () => isRunning(state?.job),
    dispose: () => (isClosed = true),
  };
}
