// What a reader must know about a model before reading its figures.

import { now } from "../server/session.js";
import { h, prose } from "../ui/dom.js";
import { count, day, instant, percent } from "../ui/format.js";
import { note, notice, reasons } from "../ui/pieces.js";
import { featureName, formatNote, formatNotes, settingName, settingValue } from "../ui/words.js";

export const isRunning = (job) => job?.state === "queued" || job?.state === "running";

const MOST_NAMED = 8;

/** `settling` is the button that settles a doubtful value. */
export function freshnessNotice(answer, status, settling) {
  const doubted = hasDoubts(answer) && [
    h("p", prose(formatNote(answer, "detail") ?? answer.doubts.map((doubt) => doubt.message).join(" "))),
    h("div.row", settling),
  ];
  const doubtNotice = doubted && notice("caution", "An anomalous value was left out", doubted);
  const late = Object.keys(answer.inputs).filter((name) => answer.inputs[name].late);
  // A degraded answer has a detail too, which is not why it later turns stale.
  if (answer.status === "stale" && answer.detail && !(now() > Date.parse(answer.valid_until)))
    return notice("alarm", "Not to be relied on", doubted || prose(formatNote(answer, "detail")));
  if (status === "stale") {
    return notice(
      "alarm",
      "Stale: this is not the current regime",
      `The prices end on ${day(answer.as_of)}, and the next was due by ${instant(answer.valid_until)}.`,
      doubted,
    );
  }
  if (status === "historical") {
    const about = `The data ends on ${day(answer.as_of)}, and says nothing about the market today.`;
    return [notice("past", "Historical", about), doubtNotice];
  }
  if (doubtNotice) return doubtNotice;
  return (
    late.length > 0 &&
    notice("caution", "An input is late", `This answer was made without: ${late.map(featureName).join(", ")}.`)
  );
}

// A rejected bar is in no answer's `doubts`, so only the fields of its `detail` show that it needs resolving.
const hasDoubts = ({ doubts, note_details: details }) =>
  doubts.length > 0 || Boolean(details?.detail?.[0].fields.needs_resolution);

export function othersNotice({ others }) {
  const rest = others.length > MOST_NAMED ? ` and ${count(others.length - MOST_NAMED, "other")}` : "";
  if (!others.length) return note("No other model reads this data.");
  const names = others.slice(0, MOST_NAMED).map((name) => `\`${name}\``);
  const title = `This also touches ${count(others.length, "other model")}`;
  return notice("caution", title, prose(`The same data feeds ${names.join(", ")}${rest}.`));
}

export function pendingNotice({ spec, pending, version }, ...buttons) {
  const told = (name, one) => settingValue(name, one[name]);
  // The served spec shows the calendar in force, whether or not it names one.
  const differs = (name) => told(name, spec) !== told(name, pending) && (name !== "calendar" || pending.calendar);
  const row = (name) =>
    h("li", `${settingName(name)}: `, h("b", told(name, pending)), `, in place of ${told(name, spec)}`);
  return notice(
    "plain",
    "New settings are pending",
    `The figures below are still those of version ${version} and its own settings.`,
    h("ul.reasons", Object.keys(pending).filter(differs).map(row)),
    h("div.row", buttons),
  );
}

export function troubleNotices(model) {
  const { status, job, fetch_errors: fetchErrors } = model;
  const [detail, jobError] = [formatNote(model, "detail"), job && formatNote(job, "error")];
  if (status === "failed") return notice("alarm", "The fit failed", prose(jobError ?? detail));
  const failedFetches = reasons(Object.entries(fetchErrors).map(([source, error]) => `\`${source}\`: ${error}`));
  return [
    status === "corrupt" &&
      notice("alarm", "This model cannot be read", prose(detail), " Promote a version that can, or retrain."),
    job?.state === "failed" && notice("caution", "The last retrain failed, and changed nothing", prose(jobError)),
    failedFetches && notice("caution", "The last fetch failed", failedFetches),
  ];
}

export const heldNotice = (held, ...buttons) =>
  notice(
    "caution",
    `Version ${held.version} is pending approval`,
    reasons(formatNotes(held, "reasons")),
    h("div.row", buttons),
  );

export function progressNotice({ state, progress }, isFirst, stopping) {
  const title = isFirst ? "Fitting the model" : "Retraining";
  const running = progress ? `Computing the walk-forward history: ${percent(progress, 0)}.` : "Under way.";
  const stage = state === "queued" ? "Waiting for a worker." : running;
  const bar = h("progress", { "aria-label": title, value: progress || null });
  const meanwhile = !isFirst && " The current version serves meanwhile.";
  return notice("plain", title, stage, meanwhile, bar, h("div.row", stopping));
}
