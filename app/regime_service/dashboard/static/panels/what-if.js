// What the answer would be at each price that the next bar might close at.

import { evenTicks } from "../charts/axes.js";
import { fill, h } from "../ui/dom.js";
import { barName, chance, change, day, heldFor, loss, move, price } from "../ui/format.js";
import { questionForm, replyArea } from "../ui/forms.js";
import { annotated, card, facts, field, findings, note } from "../ui/pieces.js";
import { createPriceInput, parsePrice, validateRange } from "../ui/prices.js";
import { regimeColour, regimeLabel, regimeName } from "../ui/regimes.js";

const STEPS = 40; // each way; the server takes 100 scenarios at once
const RANGE_FEATURES = ["bar_range", "fast_range", "slow_range"];
const USUAL_MOVES = 6;
const FURTHEST = 0.5;

/** `ask(body)` resolves to the API's reply. `show(answer, perYear)` asks again, from that answer. */
export function whatIfPanel(ask) {
  let answer, bar, usesRange;
  const [close, high, low] = [createPriceInput(), createPriceInput(), createPriceInput()];
  const slider = h("input", { type: "range", min: 0, max: 2 * STEPS, value: STEPS, "data-key": "what if" });
  slider.ariaLabel = "Next close";
  const outcome = h("div.stack", { role: "status" });

  const getStamp = () => JSON.stringify([answer, high.value, low.value]);

  async function load() {
    const [stamp, typedClose] = [getStamp(), parsePrice(close, "close")];
    const typedRange = { high: parsePrice(high, "high"), low: parsePrice(low, "low") };
    const soFar = { ...typedRange, confirm: true };
    const { flips, close: lastClose } = await ask(soFar);
    validateRange(typedRange, lastClose);
    const moves = movesAround(answer, flips);
    const returns = answer.by === "level" ? moves : moves.map(Math.log1p);
    const prices = typedClose == null ? [] : [typedClose];
    return { moves, stamp, typedRange, ...(await ask({ returns, prices, ...soFar })) };
  }

  function render({ moves, stamp, typedRange, ...found }) {
    const { by } = answer;
    const [grid, own] = [found.scenarios.slice(0, moves.length), found.scenarios[moves.length]];
    const states = Object.keys(answer.probabilities);
    const suppose = (scenario) => {
      slider.ariaValueText = `${price(scenario.close)}, signal ${regimeName(scenario.signal)}`;
      fill(outcome, supposed(scenario, found, by, bar));
    };
    slider.oninput = () => {
      close.value = "";
      suppose(grid[slider.value]);
      // The strip depends on the high and the low, but not on a typed close.
      if (stamp === getStamp()) reply.element.removeAttribute("aria-busy");
    };
    slider.onchange = () => stamp !== getStamp() && reply.run();
    if (own) slider.value = STEPS * (1 + change(own.return, by) / moves.at(-1));
    suppose(own ?? grid[slider.value]);
    const band = ({ signal }) => h("span", { style: { background: regimeColour(signal, states, by) } });
    const tick = (at) => h("span", price(grid[at].close), h("small", move(moves[at], by, 1, true)));
    return [
      findings(thresholds(found, states, by)),
      h("div.slider", h("div.bands", grid.map(band)), slider, h("div.ends", [0, STEPS, 2 * STEPS].map(tick))),
      outcome,
      usesRange && note(describeRange(typedRange)),
    ];
  }

  const reply = replyArea("No scenarios", load, render);
  const range = [field("High so far", high), field("Low so far", low)];
  const form = questionForm(reply, field("Or type a close", close), range, h("button", "Try these prices"));
  const element = card(
    "What if",
    "Drag to suppose the next close. The strip shows the signal that each close would give. Nothing is stored.",
    reply.element,
    form,
  );

  function show(latest, perYear, hasRange) {
    // Prices that were typed for one bar say nothing of the next.
    if (answer?.as_of !== latest.as_of) form.reset();
    [answer, bar] = [latest, barName(perYear)];
    usesRange = hasRange && RANGE_FEATURES.some((feature) => feature in answer.values);
    range.forEach((one) => (one.hidden = !usesRange));
    if (!usesRange) high.value = low.value = "";
    return reply.run();
  }

  return { element, show };
}

const describeRange = ({ high, low }) =>
  high == null
    ? "No high or low is entered, so only the close counts. The model also reads the trading range: a wide one can change the signal."
    : `With a high of ${price(high)} and a low of ${price(low)} so far, widened to include each close.`;

/** Round changes in price, or in level, that reach several usual moves each way, and past every flip. */
function movesAround({ next_volatility: usual, by }, flips) {
  const furthest = flips.length && Math.max(...flips.map((flip) => Math.abs(change(flip.return, by))));
  const wanted = Math.min(Math.max(USUAL_MOVES * usual, 1.1 * furthest), by === "level" ? Infinity : FURTHEST);
  const reach = evenTicks(0, wanted).find((tick) => tick >= wanted);
  return Array.from({ length: 2 * STEPS + 1 }, (_, at) => (reach * (at - STEPS)) / STEPS);
}

const closeAndMove = (one, by) => `${price(one.close)} (${move(change(one.return, by), by, 2, true)})`;

function thresholds({ flips, unchanged, signal, close, date }, states, by) {
  const label = (name) => h("b", regimeLabel(name, states, by));
  const at = (flip) => closeAndMove(flip, by);
  // A flip names the signal on one side of it. A stretch that neither of its flips names keeps today's.
  const stretch = (upper, position) => {
    const lower = flips[position - 1];
    const given = lower?.side === "above" ? lower.signal : upper?.side === "below" ? upper.signal : signal;
    if (lower && upper) return [`From ${at(lower)} to ${at(upper)}: `, label(given)];
    return [lower ? `Above ${at(lower)}: ` : `Below ${at(upper)}: `, label(given)];
  };
  const verb = unchanged === signal ? "stays" : "becomes";
  return [
    [`If ${day(date)} closes near ${price(close)}, the signal ${verb} `, label(unchanged), "."],
    ...(flips.length ? [...flips, null].map(stretch) : ["No likely move would give another signal."]),
  ];
}

function supposed(scenario, found, by, bar) {
  const { probabilities } = scenario;
  const states = Object.keys(probabilities);
  const odds = states.map((state) => h("div", regimeLabel(state, states, by), " ", chance(probabilities[state])));
  return [
    facts([
      [`Close on ${day(found.date)}`, h("b", closeAndMove(scenario, by))],
      ["Signal", annotated(h("b", regimeLabel(scenario.signal, states, by)), heldFor(scenario, bar))],
      ["Chance of each regime", odds],
      [`Volatility, the ${bar} after`, move(scenario.next_volatility, by, 2)],
      ["Value at risk then, 1 in 100", loss(scenario.value_at_risk, by, 2)],
    ]),
    scenario.out_of_range && note("Such a move is beyond those that the model was fitted on."),
  ];
}
