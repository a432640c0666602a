// The answer itself, and the notes and the warning that can go with it.

import { h } from "../ui/dom.js";
import { barName, chance, day, formatRegimeAge, heldFor, move, number } from "../ui/format.js";
import { notice, reasons, tile } from "../ui/pieces.js";
import { placeOf, regimeColour, regimeLabel, regimeName } from "../ui/regimes.js";
import { isInPercent } from "../ui/units.js";
import { featureName } from "../ui/words.js";
import { buildIndicatorTile } from "./indicator-tile.js";

const LEADS = {
  stale: "Last known regime, on",
  historical: "Regime when the data ends,",
  unconfirmed: "Last regime received, for",
};

export function answerPanel(answer, status, perYear, kind) {
  const [states, by] = placeOf(answer);
  const odds = (state) => {
    const bar = h("span", {
      style: { width: `${100 * answer.probabilities[state]}%`, background: regimeColour(state, states, by) },
    });
    return [regimeLabel(state, states, by), h("span.track", bar), h("b", chance(answer.probabilities[state]))];
  };
  const ahead = ["week", "month"]
    .filter((period) => answer[`stress_within_${period}`] != null)
    .map((period) => `a ${period}: ${chance(answer[`stress_within_${period}`])}`.replaceAll(" ", "\u00a0"));
  const before = answer.signal_previous ? `, after ${regimeName(answer.signal_previous).toLowerCase()}` : "";
  return h(
    `section.card.answer.is-${status}`,
    { "aria-label": "Answer" },
    tile(
      `${LEADS[status] ?? (answer.next_volatility === null ? "Regime as known on" : "Regime at the close of")} ${day(answer.as_of)}`,
      h("p.huge", regimeLabel(answer.regime, states, by)),
      `For ${formatRegimeAge(answer)}, since ${day(answer.regime_since)}`,
    ),
    tile(
      "Probability",
      h("div.odds", states.map(odds)),
      kind === "jump" && "A jump model’s scores, not true odds",
      ahead.length && `${regimeName(answer.worst)} within ${ahead.join("; ")}`,
    ),
    tile(
      "Signal, slower to change",
      h("p.large", regimeLabel(answer.signal, states, by)),
      `Since ${day(answer.signal_since)}${before}`,
      heldFor(answer, barName(perYear)),
    ),
    buildIndicatorTile(answer, barName(perYear)) ?? tile(
      `Volatility, next ${barName(perYear)}`,
      h("p.large", move(answer.next_volatility, by, 2)),
      perYear && `${move(answer.next_volatility * Math.sqrt(perYear), by)} at a yearly rate`,
      by === "level" && (isInPercent("prices", answer.inputs.prices) ? "In percentage points" : "In its own units"),
    ),
  );
}

export const answerNotes = (notes) => notes.length > 0 && notice("plain", "About this answer", reasons(notes));

export function rangeWarning({ novelty }) {
  if (!novelty.out_of_range) return null;
  const times = number(novelty.ratio, 1);
  const cause =
    novelty.feature === "unchanged_closes"
      ? "The price has stood still for longer than it ever did in training, so its feed may be frozen."
      : `${featureName(novelty.feature)} has lately strayed ${times} times as far as it ever did in training.`;
  return notice("caution", "Outside the range of the training data", `${cause} Do not rely on these probabilities.`);
}
