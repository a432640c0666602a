// The panels in which a reader puts questions of their own to a model. None stores anything, so any key will do.

import { backtestPanel } from "../panels/backtest.js";
import { correlationsPanel, portfolioPanel } from "../panels/basket.js";
import { whatIfPanel } from "../panels/what-if.js";
import { get, modelPath, postQuery } from "../server/api.js";
import { h } from "../ui/dom.js";

export function modelQuestions(name) {
  let version, asked, askedTimeline;
  const ask = (route) => (body) => postQuery(modelPath(name, route), body, { version, allow_stale: true });
  const covariance = (regime) => get(modelPath(name, "/covariance"), { version, regime, allow_stale: true });

  const [whatIf, backtest] = [whatIfPanel(ask("/what-if")), backtestPanel(ask("/backtest"), name)];
  const correlations = correlationsPanel(covariance);
  const portfolio = portfolioPanel(ask("/portfolio"), name);
  const basket = h("div.stack", correlations.element, portfolio.element);
  const ahead = h("div.stack.ahead", { hidden: true }, basket, whatIf.element);
  portfolio.element.hidden = backtest.element.hidden = true;

  /** The questions are asked again whenever the answer, or the history before it, has changed. */
  async function show(answer, spec, perYear, timeline) {
    const stamp = JSON.stringify([answer, perYear]);
    const hasNewHistory = Boolean(askedTimeline) && timeline !== askedTimeline;
    askedTimeline = timeline;
    if (!spec || spec.series || !perYear || (stamp === asked && !hasNewHistory)) return;
    [version, asked] = [answer.version, stamp];
    const isPrice = answer.by !== "level";
    [ahead.hidden, basket.hidden] = [false, !spec.assets];
    // The close of a basket's index does not determine a correlation.
    whatIf.element.hidden = answer.next_correlation != null;
    if (!whatIf.element.hidden) whatIf.show(answer, perYear, isPrice && !spec.assets);
    if (spec.assets) correlations.show(answer);
    // The correlations' own panel says why, if the assets cannot be read.
    const assets = spec.assets && (await covariance().catch(() => null))?.assets;
    if (assets) portfolio.show(answer, perYear, assets);
    if (isPrice) backtest.show(answer, perYear, assets);
    [portfolio.element.hidden, backtest.element.hidden] = [!assets, !isPrice];
  }

  return { ahead, backtest: backtest.element, show };
}
