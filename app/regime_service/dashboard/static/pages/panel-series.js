// The part of the model form that selects the series of a panel.

import { get } from "../server/api.js";
import { fill, h } from "../ui/dom.js";
import { numberInput, typed } from "../ui/forms.js";
import { failure, field, note, select, tabs } from "../ui/pieces.js";
import { TRANSFORMS } from "../ui/words.js";
import { adminKeyHeld } from "./keys.js";
import { storeAsNewDataset } from "./source.js";
import { fileChooser } from "./upload.js";

const AXES = /** @type {const} */ (["growth", "inflation"]);
const AXIS_OPTIONS = [
  ["", "Choose…"],
  ["growth", "Growth"],
  ["inflation", "Inflation"],
  ["none", "Neither"],
];

/**
 * @typedef {{ source?: string, column?: string | null, transform?: string | null, lag?: number | null }} SeriesSpec
 * @typedef {{ by?: string, series?: Record<string, SeriesSpec>, growth?: string[], inflation?: string[] }} PanelSpec
 * @typedef {{ label: string, resolve: (model: string) => Promise<string> }} Source `resolve` stores a file first.
 * @typedef {{ file: File, options: object, preview: { understood: { columns: object } } }} ChosenFile
 */

/** @type {(source: string) => Source} */
const createStoredSource = (source) => ({ label: source.replace("dataset:", "dataset "), resolve: async () => source });

/**
 * Creates a source that uploads its file once, however many series read it.
 * @type {(chosen: ChosenFile) => Source}
 */
function createFileSource(chosen) {
  /** @type {string | undefined} */
  let source;
  return { label: chosen.file.name, resolve: async (model) => (source ??= await storeAsNewDataset(model, chosen)) };
}

/**
 * @param {string} name
 * @param {Source} source
 * @param {SeriesSpec} spec Its fields without a control are kept.
 * @param {string} initialAxis
 * @param {() => void} onRemove
 */
function createSeriesRow(name, source, spec, initialAxis, onRemove) {
  const transform = /** @type {HTMLSelectElement} */ (select({}, [["", "Default"], ...TRANSFORMS], spec.transform));
  const lag = numberInput(spec.lag, { min: 0, step: 1, placeholder: "Default" });
  const axis = /** @type {HTMLSelectElement} */ (select({ required: true }, AXIS_OPTIONS, initialAxis));
  const axisField = field("Measures", axis);
  const element = h(
    "div.series-row",
    { role: "group", "aria-label": name },
    h("div", h("b", name), h("small", source.label)),
    axisField,
    field("Transform", transform),
    field("Days until known", lag),
    h("button.quiet", { type: "button", onclick: onRemove }, "Remove"),
  );
  return {
    element,
    axis,
    /** @param {boolean} hasAxes */
    showAxis(hasAxes) {
      axisField.toggleAttribute("hidden", !hasAxes);
      axis.disabled = !hasAxes;
    },
    /** @param {string} model */
    async buildSpec(model) {
      return { ...spec, source: await source.resolve(model), transform: transform.value || null, lag: typed(lag) };
    },
  };
}

/**
 * Creates the picker, with the interface of `sourcePicker` and `setCriterion`.
 * @param {PanelSpec} spec The spec to start from.
 * @param {(word: string) => void} onChoice Receives a suggestion for the model's name.
 */
export function createPanelPicker(spec, onChoice) {
  /** @type {Map<string, ReturnType<typeof createSeriesRow>>} */
  const rows = new Map();
  const list = h("div");
  let hasAxes = false;

  /** @type {(name: string, source: Source, seriesSpec: SeriesSpec) => void} */
  function addSeries(name, source, seriesSpec) {
    if (rows.has(name)) return;
    const axis = AXES.find((candidate) => (spec[candidate] ?? [candidate]).includes(name));
    const initialAxis = axis ?? (spec.by === "quadrant" && name in (spec.series ?? {}) ? "none" : "");
    const row = createSeriesRow(name, source, seriesSpec, initialAxis, () => rows.delete(name) && row.element.remove());
    row.showAxis(hasAxes);
    rows.set(name, row);
    list.append(row.element);
  }

  /** @type {(source: Source, columns: string[]) => Element} */
  function buildColumnMenu(source, columns) {
    /** @type {(column: string) => void} */
    const addColumn = (column) => addSeries(column, source, { column });
    /** @param {{ target: HTMLSelectElement }} event */
    function onchange({ target }) {
      addColumn(target.value);
      target.value = "";
    }
    const menu = select({ onchange }, [["", "Choose…"], ...columns.map((column) => [column, column])]);
    const addAll = h(
      "button",
      { type: "button", onclick: () => columns.forEach(addColumn) },
      `Add all ${columns.length}`,
    );
    return h("div.fields.series-adder", field("Add a series", menu), addAll);
  }

  const [fileColumns, datasetMenu, datasetColumns] = [h("div"), h("div.fields"), h("div")];

  /** @param {ChosenFile | null} chosen */
  function selectFile(chosen) {
    const columns = Object.keys(chosen?.preview.understood.columns ?? {});
    fill(fileColumns, chosen && buildColumnMenu(createFileSource(chosen), columns));
    if (chosen) onChoice(chosen.file.name.replace(/\.[^.]*$/, ""));
  }

  async function loadDatasets() {
    try {
      /** @type {{ name: string, columns: string[] }[]} */
      const datasets = (await adminKeyHeld()) ? await get("admin/datasets") : [];
      /** @param {string} name */
      function selectDataset(name) {
        const columns = datasets.find((dataset) => dataset.name === name)?.columns;
        fill(datasetColumns, columns && buildColumnMenu(createStoredSource(`dataset:${name}`), columns));
      }
      const options = datasets.filter(({ name }) => !name.includes(":")).map(({ name }) => [name, name]);
      const initialName = Object.values(spec.series ?? {})[0]?.source?.replace("dataset:", "") ?? "";
      const menu = /** @type {HTMLSelectElement} */ (select({}, [["", "Choose…"], ...options], initialName));
      menu.onchange = () => selectDataset(menu.value);
      fill(datasetMenu, field("Dataset", menu));
      selectDataset(menu.value);
    } catch (error) {
      fill(datasetMenu, failure("The datasets could not be listed", error));
    }
  }

  const symbol = /** @type {HTMLInputElement} */ (h("input", { placeholder: "fred:PAYEMS", autocomplete: "off" }));
  function addSymbol() {
    const source = symbol.value.includes(":") ? symbol.value.trim() : `yahoo:${symbol.value.trim()}`;
    if (symbol.value.trim()) addSeries(source.split(":")[1], createStoredSource(source), {});
    symbol.value = "";
  }
  symbol.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    addSymbol();
  };

  const addSymbolButton = h("button", { type: "button", onclick: addSymbol }, "Add");
  const panes = [
    ["file", "From a file", h("div.stack", fileChooser(selectFile, { takesAll: true }), fileColumns)],
    ["symbol", "From a symbol", h("div.fields.series-adder", field("Symbol", symbol), addSymbolButton)],
    ["dataset", "From a dataset", h("div.stack", datasetMenu, datasetColumns)],
  ];
  const onShow = (pane = "") => pane === "dataset" && loadDatasets();
  const sources = tabs("Source", panes, spec.series ? "dataset" : "file", onShow);
  for (const [name, series] of Object.entries(spec.series ?? {}))
    addSeries(name, createStoredSource(series.source ?? ""), series);

  /** @param {string} model */
  async function buildSpec(model) {
    if (!rows.size) throw new Error("Add at least one series.");
    /** @type {(axis: "growth" | "inflation") => [string, string[] | null]} */
    function getAxisSeries(axis) {
      const names = [...rows].filter(([, row]) => row.axis.value === axis).map(([name]) => name);
      if (hasAxes && !names.length) throw new Error(`Under “Measures”, choose at least one series for ${axis}.`);
      // The first series of an axis sets its sign, so the saved order is kept.
      const savedNames = spec[axis]?.filter((name) => names.includes(name)) ?? [];
      return [axis, hasAxes ? [...new Set([...savedNames, ...names])] : null];
    }
    const axes = Object.fromEntries(AXES.map(getAxisSeries));
    const series = [];
    for (const [name, row] of rows) series.push([name, await row.buildSpec(model)]);
    return { series: Object.fromEntries(series), ...axes };
  }

  const hint = note(`For a business cycle, the first series must rise in an expansion, as payrolls do. FRED’s well-known
    series and FRED-MD’s columns have the right defaults. Any other is read as a level, so choose its return if it
    trends. Days until known are trading days from the end of a period to its publication.`);
  return {
    element: h("div.stack", sources.element, list, hint),
    stored: buildSpec,
    isReady: () => true,
    /** @param {string} criterion */
    setCriterion(criterion) {
      hasAxes = criterion === "quadrant";
      for (const row of rows.values()) row.showAxis(hasAxes);
    },
  };
}
