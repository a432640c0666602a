// The part of a form that says how a model is fitted. Settings that it has no field for are carried over.

import { fill, h } from "../ui/dom.js";
import { commaSeparated } from "../ui/format.js";
import { DEFAULTS, DEFAULT_KINDS, KINDS, KIND_RULES, PANEL_CRITERIA } from "../ui/kinds.js";
import { field, select } from "../ui/pieces.js";
import { SCHEDULES, SORTINGS, settingName, settingValue } from "../ui/words.js";

const COLUMN_LISTS = ["features", "covariates", "drivers"];
const CRITERIA_BY_SUBJECT = {
  market: ["volatility", "trend", "level"],
  basket: ["volatility", "trend", "correlation"],
  panel: [...SORTINGS.keys()].filter((by) => PANEL_CRITERIA.includes(by)),
};
// The spec fields that other parts of the form set.
const OTHER_FIELDS = "prices column lag assets series bar timezone growth inflation inputs owner tags description".split(" ");
const OF_SOME_KIND = new Set(Object.values(KIND_RULES).flatMap((rules) => rules.fields));
const OF_EVERY_KIND = [...OF_SOME_KIND].filter((name) =>
  Object.values(KIND_RULES).every((one) => one.fields.includes(name)),
);

/** `given` is the spec to start from. `value(inputs, series)` is the settings for a model that has those series.
 * `onCriterion(by)` is called whenever the criterion is set. */
export function recipeFields(given, onCriterion) {
  const start = { ...DEFAULTS, states: "", ...given };
  const by = select({ onchange: resort }, [...SORTINGS], start.by);
  const kind = h("select", { onchange: showKept });
  const counts = [...new Set([2, 3, 4, 5, 6, start.states])].filter(Number).map((n) => [n, String(n)]);
  const states = select({}, [["", "Default"], ...counts, ["auto", "Let the data choose"]], start.states);
  const names = h("input", { placeholder: "quiet, wild", autocomplete: "off", value: start.names?.join(", ") });
  const refit = select({}, [...SCHEDULES], start.refit);
  const retrains = h("input", { type: "checkbox", checked: start.auto_retrain });
  const historical = h("input", { type: "checkbox", checked: start.historical });
  const statesField = field("Regimes", states);
  const keptNote = h("p.note");

  const shown = () => ({
    by: by.value,
    kind: kind.value,
    states: Number(states.value) || states.value || undefined,
    names: names.value.trim() ? commaSeparated(names.value) : undefined,
    refit: refit.value,
    auto_retrain: retrains.checked,
    historical: historical.checked,
  });

  // A kind refuses another's settings, and another sorting has its own defaults for them.
  function kept() {
    const own = by.value === start.by ? KIND_RULES[kind.value].fields : OF_EVERY_KIND;
    const isSameModel = by.value === start.by && kind.value === start.kind;
    const stays = (name) => isSameModel || own.includes(name) || !OF_SOME_KIND.has(name);
    return Object.entries(given).filter(([name]) => !(name in shown()) && !OTHER_FIELDS.includes(name) && stays(name));
  }

  function showKept() {
    statesField.hidden = KIND_RULES[kind.value].fixed_fields[by.value]?.includes("states") ?? false;
    const changed = kept().filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(DEFAULTS[name] ?? null));
    const words = changed.map(([name, value]) => `${settingName(name).toLowerCase()} ${settingValue(name, value)}`);
    fill(keptNote, words.length > 0 && `Kept as they are: ${words.join("; ")}.`);
  }

  function showKinds(chosen) {
    const option = ([value, title]) =>
      h("option", { value, selected: value === chosen }, title, value === DEFAULT_KINDS[by.value] && " (default)");
    fill(kind, [...KINDS].filter(([name]) => KIND_RULES[name].sorts_by.includes(by.value)).map(option));
    showKept();
  }

  function resort() {
    const isAsGiven = by.value === start.by;
    states.value = isAsGiven ? start.states : "";
    showKinds(isAsGiven ? start.kind : DEFAULT_KINDS[by.value]);
    onCriterion(by.value);
  }

  function setSubject(subject) {
    const previous = by.value;
    const buildOption = (value) => h("option", { value, selected: value === previous }, SORTINGS.get(value));
    fill(by, CRITERIA_BY_SUBJECT[subject].map(buildOption));
    if (by.value === previous) onCriterion(previous);
    else resort();
  }

  function value(inputs, series) {
    const isLeftOut = (name) => name in { ...start.inputs, ...start.series } && !(name in { ...inputs, ...series });
    const pruned = ([name, setting]) => [
      name,
      COLUMN_LISTS.includes(name) && setting ? setting.filter((column) => !isLeftOut(column.split(":")[0])) : setting,
    ];
    return { ...Object.fromEntries(kept().map(pruned)), ...shown(), inputs };
  }

  showKinds(start.kind);
  const element = [
    h(
      "div.fields",
      field("Criterion", by),
      field("Model type", kind),
      statesField,
      field("Labels", names, "Optional: your own word for each regime, lowest first."),
      field("Refit", refit),
    ),
    h("label.tick", retrains, "Retrain by itself on that schedule"),
    h("label.tick", historical, "Historical data, which never becomes stale"),
    keptNote,
  ];
  return { element, value, setSubject };
}
