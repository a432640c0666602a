// The registry: each version, and how it differed from the one that it was to replace.

import { h } from "../ui/dom.js";
import { count, day, instant, move, number, percent } from "../ui/format.js";
import { badge, card, facts, notice, reasons, table } from "../ui/pieces.js";
import { regimeName } from "../ui/regimes.js";
import { featureName, formatNotes, modelName } from "../ui/words.js";

/** `buttons(version)` gives what can be done with one. */
export function versionsPanel({ versions, corrupt }, buttons) {
  const entry = (version) =>
    h(
      "details.version",
      { "data-key": `version ${version.version}`, open: version === versions[0] && isHeld(version) },
      h(
        "summary",
        { "data-key": `summary ${version.version}` },
        h("b", `Version ${version.version}`),
        standing(version),
        h("span.muted", `Trained through ${day(version.trained_through)}`),
        h("span.muted", gist(version)),
      ),
      h(
        "div.stack",
        version.held.length > 0 &&
          notice("caution", "Why it did not go live by itself", reasons(formatNotes(version, "held"))),
        h("div.halves", about(version), version.comparison && differences(version)),
        reasons(formatNotes(version, "notes")),
        h("div.row", buttons(version)),
      ),
    );
  return card(
    "Versions",
    "A retrain goes live by itself only if it passes the fit checks and its regimes mean the same as before.",
    corrupt.length > 0 && notice("alarm", "Corrupt", `These versions cannot be read: ${corrupt.join(", ")}.`),
    h("div", versions.map(entry)),
  );
}

const isHeld = (version) => !version.promoted_at && !version.discarded_at;

function standing(version) {
  if (version.current) return badge("serving", "Serving");
  return isHeld(version) ? badge("held") : badge("earlier", version.promoted_at ? "Served before" : "Discarded");
}

function gist({ comparison, compared_with: other }) {
  return comparison?.relabelled == null
    ? ""
    : `Relabels ${percent(comparison.relabelled)} of history against version ${other}`;
}

function about({ spec, states, diagnostics, ...version }) {
  const agreed = `${diagnostics.starts_agreeing} of ${count(diagnostics.starts, "start")} agreed`;
  return facts([
    ["Model", `${modelName(spec)}, ${count(states.length, "regime")}`],
    ["Training data", `${day(version.trained_from)} to ${day(version.trained_through)}`],
    ["Fitted", instant(version.created_at)],
    version.promoted_at && ["Last promoted", instant(version.promoted_at)],
    ["Search for the best fit", [agreed, !diagnostics.converged && "; not converged"]],
    ["Other inputs", Object.keys(spec.inputs).map(featureName).join(", ") || "None"],
  ]);
}

function differences({ comparison, compared_with: other, version, spec }) {
  const row = (title, pair, shown) => [title, shown(pair.current), shown(pair.candidate)];
  const volatility = ([state, pair]) =>
    row(`${regimeName(state)}: volatility a year`, pair, (value) => move(value, spec.by));
  return table(
    `Version ${version} against version ${other}`,
    ["Differences", `Version ${other}`, `Version ${version}`],
    [
      ["Regime when compared", regimeName(comparison.current_regime), regimeName(comparison.candidate_regime)],
      ...Object.entries(comparison.annual_volatility).map(volatility),
      row("Log score, last year", comparison.recent_log_score, (score) => number(score, 3)),
      row("Starts that agreed", comparison.starts_agreeing, number),
    ],
  );
}
