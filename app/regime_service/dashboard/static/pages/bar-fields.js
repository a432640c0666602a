// The fields of the model form that select intraday bars.

import { h } from "../ui/dom.js";
import { field, select } from "../ui/pieces.js";

const BAR_LENGTHS = ["1min", "5min", "15min", "30min", "1h", "4h"];

/**
 * Creates the fields. `getValue` returns them as spec fields.
 * @param {{ bar?: string | null, timezone?: string | null, grace?: string }} spec
 */
export function createBarFields(spec) {
  const barOptions = [["", "Daily, or as the data is"], ...BAR_LENGTHS.map((length) => [length, length])];
  const bar = /** @type {HTMLSelectElement} */ (select({ onchange: showZone }, barOptions));
  const zones = [...new Set(["UTC", ...Intl.supportedValuesOf("timeZone"), spec.timezone ?? "UTC"])];
  const zoneOptions = [["", "That of the data"], ...zones.map((name) => [name, name])];
  const zone = /** @type {HTMLSelectElement} */ (select({}, zoneOptions, spec.timezone));
  const zoneField = field("Market’s time zone", zone, "Times of day are modelled and shown in it.");
  const element = h("div.fields", field("Bars", bar, "Intraday bars need rows with times of day."), zoneField);

  function showZone() {
    zoneField.toggleAttribute("hidden", !bar.value && !spec.timezone);
  }

  /** @param {string} length */
  function setBar(length) {
    if (![...bar.options].some(({ value }) => value === length)) bar.add(new Option(length));
    bar.value = length;
    showZone();
  }

  function getValue() {
    if (element.hasAttribute("hidden")) return {};
    const length = bar.value || null;
    return {
      bar: length,
      timezone: zoneField.hasAttribute("hidden") ? null : zone.value || null,
      // The default `grace` depends on the bar length.
      grace: length === (spec.bar ?? null) ? spec.grace : undefined,
    };
  }

  setBar(spec.bar ?? "");
  return { element, setBar, getValue };
}
