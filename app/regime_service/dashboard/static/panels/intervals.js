// How sure the model can be of its own figures.

import { barName, chance, count, day, number, percent } from "../ui/format.js";
import { annotated, card, note, notice, table } from "../ui/pieces.js";
import { regimeLabel, regimeName } from "../ui/regimes.js";
import { stay } from "./regimes.js";

export function intervalsPanel(posterior, perYear, by) {
  const { states } = posterior;
  const interval = ({ median, low, high }, shown) =>
    annotated(shown(median), shown(low) !== shown(high) && `${shown(low)} to ${shown(high)}`);
  const row = (state) => [
    regimeLabel(state, states, by),
    interval(posterior.probabilities[state], chance),
    interval(posterior.variance[state].return, (variance) => percent(Math.sqrt(variance * perYear))),
    interval(posterior.expected_duration[state], stay),
    ...states.map((next) => interval(posterior.transitions[state][next], chance)),
  ];
  const headings = [
    "Regime",
    ["Probability", `on ${day(posterior.probabilities_date)}`],
    ["Volatility", "a year"],
    ["Mean duration", `${barName(perYear)}s`],
    ...states.map((next) => ["Chance next", `of ${regimeName(next).toLowerCase()}`]),
  ];
  return card(
    "How sure the figures are",
    `Medians with ${percent(posterior.level, 0)} credible intervals, taking the model’s form as true.`,
    !posterior.converged && notice("caution", "The simulation did not converge", "These intervals may be wrong."),
    table("Credible intervals", headings, states.map(row)),
    note(`From ${count(posterior.chains, "simulation")} of ${count(posterior.draws, "draw")}, worth at least
      ${number(posterior.min_ess)} independent ones. Their R-hat, which is 1 when they agree, is
      ${number(posterior.max_r_hat, 3)} at worst.`),
  );
}
