// The series behind an answer, and how fresh each is.

import { tickText } from "../charts/axes.js";
import { h, prose } from "../ui/dom.js";
import { count, day, instant } from "../ui/format.js";
import { badge, card, facts } from "../ui/pieces.js";
import { isInPercent } from "../ui/units.js";
import { featureName } from "../ui/words.js";
import { listUsedObservations } from "./observations.js";

const MAX_VISIBLE = 12;

export function inputsPanel(answer, status, calendar, recent) {
  const entry = ([name, input]) =>
    h(
      "div.input",
      h("span", featureName(name)),
      name === "prices" ? badge(status === "degraded" ? "ok" : status) : freshness(input, status),
      h("small", prose(input.series)),
      h("small", timing(name, input, listUsedObservations(name, answer.drivers, recent))),
    );
  const entries = Object.entries(answer.inputs);
  const isVisible = ([, input], index) => index < MAX_VISIBLE || input.late;
  const folded = entries.filter((pair, index) => !isVisible(pair, index));
  return card(
    "Data",
    "The series behind the answer, and how fresh each is.",
    h("div", entries.filter(isVisible).map(entry)),
    folded.length > 0 && h("details", { "data-key": "inputs" }, h("summary", `${folded.length} more series`), folded.map(entry)),
    facts([
      ["Calendar", calendar ?? "None: no more data is due"],
      answer.valid_until && ["Next price due by", instant(answer.valid_until)],
      answer.published_at && ["Answer published", instant(answer.published_at)],
    ]),
  );
}

function timing(name, input, observations) {
  const { last_date: last, used, lag } = input;
  const unit = isInPercent(name, input) ? "%" : "";
  const rows = observations.map(({ date, value }) => `${day(date)} (${tickText(value)}${unit})`).join(" and ");
  const isNewlyKnown = used && !observations.some(({ date }) => date === used);
  const parts = [
    `Latest row ${day(last)}`,
    rows && `the regime uses ${rows}`,
    isNewlyKnown && (rows ? `the forecast uses ${day(used)}` : used !== last && `row used ${day(used)}`),
    lag > 0 && `each is known ${count(lag, "trading day")} later`,
  ];
  return parts.filter(Boolean).join(" · ");
}

function freshness(input, status) {
  if (input.late) return badge("degraded", "Late, left out");
  if (input.end) return badge("earlier", "Discontinued");
  if (status === "ok" || status === "degraded") return badge("ok");
  return badge("earlier", input.used ? "On time then" : "Not used");
}
