// A model's owner, tags and description: their labels, their filters and their form fields.

import { h } from "./dom.js";
import { alphabetically, commaSeparated } from "./format.js";
import { field, select } from "./pieces.js";

/**
 * @typedef {{ owner?: string | null, tags?: string[], description?: string | null }} Metadata
 * @typedef {{ owner?: string, tag?: string }} MetadataFilter
 */

/**
 * Builds the labels of the owner and the tags, or returns null if there are none.
 * @param {Metadata | null | undefined} spec
 */
export function buildMetadataLabels(spec) {
  const labels = (spec?.tags ?? []).map((tag) => h("span.tag", tag));
  if (spec?.owner) labels.push(h("span.owner", `Owner: ${spec.owner}`));
  return labels.length ? h("span.tags", labels) : null;
}

/** @type {(spec: Metadata | null, filter: MetadataFilter) => boolean} */
export const matchesMetadata = (spec, { owner, tag }) =>
  (!owner || spec?.owner === owner) && (!tag || Boolean(spec?.tags?.includes(tag)));

/**
 * Returns the distinct owners and tags of `items`, in alphabetical order.
 * @param {({ owners?: string[] } & Metadata | null)[]} items Specs or universes.
 */
export function listMetadataValues(items) {
  /** @type {(values: string[]) => string[]} */
  const sortDistinct = (values) => [...new Set(values)].sort(alphabetically);
  return {
    owner: sortDistinct(items.flatMap((item) => item?.owners ?? item?.owner ?? [])),
    tag: sortDistinct(items.flatMap((item) => item?.tags ?? [])),
  };
}

/**
 * Builds a menu for the tag and one for the owner, where there is something to select or to clear.
 * @param {{ owner: string[], tag: string[] }} values
 * @param {MetadataFilter} filter
 * @param {(change: MetadataFilter) => void} onChange
 */
export function buildMetadataFilters(values, filter, onChange) {
  /** @type {(key: "owner" | "tag", label: string) => unknown} */
  function buildMenu(key, label) {
    const options = [...new Set([...values[key], filter[key]])].filter(Boolean).map((value) => [value, value]);
    /** @type {(event: { target: HTMLSelectElement }) => void} */
    const onchange = ({ target }) => onChange({ [key]: target.value });
    const attributes = { "aria-label": label, "data-key": key, onchange };
    return options.length > 0 && select(attributes, [["", `Any ${key}`], ...options], filter[key]);
  }
  return [buildMenu("tag", "Tag"), buildMenu("owner", "Owner")];
}

/**
 * Creates the form fields. `getValue` returns them as spec fields.
 * @param {Metadata} spec
 */
export function createMetadataFields({ owner, tags = [], description }) {
  const ownerInput = /** @type {HTMLInputElement} */ (h("input", { value: owner, maxlength: 200 }));
  const tagsInput = /** @type {HTMLInputElement} */ (h("input", { value: tags.join(", "), autocomplete: "off" }));
  const descriptionInput = /** @type {HTMLTextAreaElement} */ (h("textarea", { maxlength: 2000 }, description));
  return {
    element: h(
      "div.fields",
      field("Owner", ownerInput),
      field("Tags", tagsInput, "With commas between."),
      h("div.whole", field("Description", descriptionInput)),
    ),
    getValue: () => ({
      owner: ownerInput.value.trim() || null,
      // A tag that was set through the API can contain a comma.
      tags: tagsInput.value === tagsInput.defaultValue ? tags : commaSeparated(tagsInput.value),
      description: descriptionInput.value || null,
    }),
  };
}
