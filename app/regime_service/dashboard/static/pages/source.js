// Choosing where a series comes from: a file, a provider, or a dataset that the server holds.

import { buildPrecondition, get, send } from "../server/api.js";
import { fill, h } from "../ui/dom.js";
import { commaSeparated, day } from "../ui/format.js";
import { failure, field, select, tabs } from "../ui/pieces.js";
import { adminKeyHeld } from "./keys.js";
import { fileChooser } from "./upload.js";

const UPLOADED = "dataset:";
const SYMBOL = `A Yahoo Finance symbol, such as ^GSPC or BTC-USD; or a rate, such as h15:DGS10 from the Fed or
  fred:T10Y2Y. The server keeps it current.`;
const SYMBOLS = "Yahoo Finance symbols in one currency, with commas between. The server keeps them current.";
const MOST_LISTED = 40;

const sourceOf = (symbol) => (symbol.includes(":") ? symbol : `yahoo:${symbol}`);

/**
 * `given` is the `{ source, column }` to start from, if any. `onChoice(word, bar)` is told a word for what is chosen,
 * and the bar length with which a file is read.
 * `stored(name)` resolves to `{ source, column }`, having stored a file as a new dataset named after `name`.
 * A basket has `assets` in place of `column`.
 */
export function sourcePicker(given, { isBasket = false, onChoice = () => {} } = {}) {
  let chosen, uploaded;
  const first = !given ? "file" : given.source.startsWith(UPLOADED) ? "dataset" : "symbol";
  const symbol = h("input", {
    required: true,
    placeholder: isBasket ? "SPY, TLT, GLD" : "^GSPC",
    autocomplete: "off",
    autocapitalize: "off",
    value: first === "symbol" && (given.assets ?? [given.source]).join(", ").replaceAll("yahoo:", ""),
    oninput: () => onChoice(symbol.value.replace(/^\w+:/, "")),
  });
  const held = datasetPicker(first === "dataset" && given, isBasket, onChoice);
  const [assets, assetsPlace] = [h("input", { placeholder: "All", autocomplete: "off" }), h("div")];

  function onFile(read) {
    [chosen, uploaded] = [read, null];
    fill(assetsPlace, read && isBasket && assetsField(assets, Object.keys(read.preview.understood.columns)));
    if (read) onChoice(read.column ?? read.file.name.replace(/\.[^.]*$/, ""), read.options.bar);
  }

  const [symbolTitle, symbolHint] = isBasket ? ["Symbols", SYMBOLS] : ["Symbol", SYMBOL];
  const panes = [
    ["file", "From a file", h("div.stack", fileChooser(onFile, { takesAll: isBasket }), assetsPlace)],
    ["symbol", isBasket ? "From symbols" : "From a symbol", field(symbolTitle, symbol, symbolHint)],
    ["dataset", "From a dataset", held.element],
  ];
  const way = tabs("Source", panes, first, (shown) => shown === "dataset" && held.load());

  async function stored(name) {
    if (way.chosen === "dataset") return held.value();
    if (way.chosen === "symbol") {
      if (isBasket) return { assets: commaSeparated(symbol.value).map(sourceOf) };
      return { source: sourceOf(symbol.value.trim()), column: null };
    }
    // Kept, so that a second try after a refused setting stores no second copy.
    uploaded ??= await storeAsNewDataset(name, chosen);
    return { source: uploaded, ...(isBasket ? assetsIn(assets) : { column: chosen.column }) };
  }

  return { element: way.element, stored, isReady: () => way.chosen !== "file" || Boolean(chosen) };
}

/** Stores `file` as a new dataset that is named after `name`, and returns its source. */
export async function storeAsNewDataset(name, { file, options }) {
  return UPLOADED + (await send("PUT", `datasets/${await freeName(name)}`, file, options, buildPrecondition())).name;
}

function assetsField(input, columns) {
  const listed = columns.slice(0, MOST_LISTED).join(", ") + (columns.length > MOST_LISTED ? "…" : "");
  return h("div.whole", field("Assets", input, `Names with commas between, or empty for all of ${listed}`));
}

const assetsIn = (input) => ({ assets: input.value.trim() ? commaSeparated(input.value) : "all" });

/** A file never goes over a dataset that exists, which other models may read. */
async function freeName(wanted) {
  const taken = new Set((await get("admin/datasets")).map((one) => one.name));
  let name = wanted.slice(0, 64);
  for (let n = 2; taken.has(name); n++) name = `${wanted.slice(0, 58)}-${n}`;
  return name;
}

function datasetPicker(given, isBasket, onChoice) {
  let [name, column, listed] = [given ? given.source.slice(UPLOADED.length) : "", given ? given.column : null, []];
  const assets = h("input", { placeholder: "All", autocomplete: "off", value: given.assets?.join?.(", ") });
  const element = h("div.fields");

  function menu(label, first, values, current, set, hint) {
    const options = [...new Set([...values, current])].filter(Boolean).map((value) => [value, value]);
    const onchange = ({ target }) => {
      set(target.value);
      draw();
      onChoice(column ?? name);
    };
    const attributes = { required: !first, onchange, "data-key": label };
    return field(label, select(attributes, [["", first || "Choose…"], ...options], current), hint);
  }

  function draw() {
    const found = listed.find((one) => one.name === name);
    const columns = found?.columns.length > 1 && found.columns;
    const period = found && `${day(found.first_date)} to ${day(found.last_date)}`;
    const columnMenu = () =>
      menu("Column", columns.includes("close") && "Its closes", columns, column, (to) => (column = to || null));
    fill(
      element,
      menu("Dataset", null, listed.map((one) => one.name), name, (to) => ([name, column] = [to, null]), period),
      found && (isBasket ? assetsField(assets, found.columns) : columns && columnMenu()),
    );
  }

  async function load() {
    try {
      if (await adminKeyHeld()) listed = (await get("admin/datasets")).filter((one) => !one.name.includes(":"));
      draw();
    } catch (error) {
      fill(element, failure("The datasets could not be listed", error));
    }
  }

  draw();
  return { element, load, value: () => ({ source: UPLOADED + name, ...(isBasket ? assetsIn(assets) : { column }) }) };
}
