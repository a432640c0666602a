// Choosing a file, and seeing how the server reads it before anything is stored.

import { postQuery } from "../server/api.js";
import { fill, h, prose } from "../ui/dom.js";
import { count, day, number, price } from "../ui/format.js";
import { facts, field, note, notice, reasons, select, table } from "../ui/pieces.js";
import { DECIMALS, FILE_OPTIONS, formatNotes, ORDERS } from "../ui/words.js";
import { adminKeyHeld } from "./keys.js";

let choosers = 0;

/**
 * `onChange(chosen)` gets `{ file, options, column, preview }` once a file reads as one series, and `null` until then.
 * In a file of several tickers, `column` is the one chosen and `options` read them all; `takesAll` asks for none.
 */
export function fileChooser(onChange, { takesAll = false } = {}) {
  const quotedList = `quoted-${++choosers}`;
  let file, options, columns;
  let [reads, asked] = [0, new Set()];
  const input = h("input", { type: "file", onchange: () => input.files[0] && choose(input.files[0]) });
  const [caption, outcome] = [h("b", "Drop a file here, or choose one"), h("div.stack", { "aria-live": "polite" })];
  const hint = h("span.note", "CSV, Excel, JSON or Parquet, with a column of dates. You see how it reads first.");
  const zone = h("label.drop", input, caption, hint);

  for (const type of ["dragover", "dragleave", "drop"]) {
    zone.addEventListener(type, (event) => {
      event.preventDefault();
      zone.classList.toggle("over", type === "dragover");
      if (type === "drop" && event.dataTransfer.files.length) choose(event.dataTransfer.files[0]);
    });
  }

  async function choose(chosen) {
    const isAllowed = await adminKeyHeld();
    // Otherwise choosing the same file again, once it is mended, would go unnoticed.
    input.value = "";
    if (!isAllowed) return;
    [file, options, columns, asked] = [chosen, {}, [], new Set()];
    fill(caption, file.name);
    fill(hint, "Drop or choose another file in its place.");
    fill(outcome, note("Reading…"));
    read();
  }

  async function read() {
    const turn = ++reads;
    onChange(null);
    outcome.setAttribute("aria-busy", "true");
    const [preview, error] = await postQuery("admin/preview", file, options).then(
      (reply) => [reply],
      (refusal) => [null, refusal],
    );
    if (turn !== reads) return;
    outcome.removeAttribute("aria-busy");
    if (error) return showRefusal(error);
    const isOpen = !preview.prices && !takesAll;
    if (!preview.prices) columns = Object.keys(preview.understood.columns);
    if (isOpen) asked.add("column");
    const question =
      isOpen && notice("caution", "Which column is it?", `The file has ${count(columns.length, "column")} of numbers.`);
    fill(outcome, question, askedFields(), understanding(preview), otherFields());
    if (isOpen) return;
    const named = [options.column, options.ticker].filter(Boolean);
    const column = named.length === 1 && columns.includes(named[0]) ? named[0] : null;
    const whole = column ? { column: null, ticker: null } : {};
    onChange({ file, options: { ...options, ...whole }, column, preview });
  }

  // The error's `remedies` are the options that resolve it, and `fields.choices` the names that they accept.
  function showRefusal({ code, message, remedies, fields }) {
    const named = Object.keys(FILE_OPTIONS).filter((name) => name in remedies);
    named.forEach((name) => asked.add(name));
    const quoted = fields.choices ?? [];
    const isAmbiguous = code.startsWith("ambiguous");
    const title = isAmbiguous ? "The file can be read in more than one way" : "The file could not be read";
    const suggestions = h("datalist", { id: quotedList }, quoted.map((value) => h("option", { value })));
    fill(outcome, notice("caution", title, prose(message)), askedFields(), otherFields(), suggestions);
  }

  function optionField(name) {
    const { label, values, hint, suggestions } = FILE_OPTIONS[name];
    const onchange = (event) => {
      options[name] = event.target.value;
      if (name === "sheet" || name === "table") [columns, options.column] = [[], null];
      read();
    };
    const attributes = { onchange, "data-key": name };
    const isListed = name === "column" && columns.length > 0;
    const choices = isListed ? columns.map((column) => [column, column]) : values && Object.entries(values);
    const blank = !asked.has(name) ? "As the file says" : choices ? "Choose…" : "Type or pick";
    if (choices) return field(label, select(attributes, [["", blank], ...choices], options[name]));
    const onkeydown = (event) => event.key === "Enter" && (event.preventDefault(), event.target.blur());
    const list = suggestions ? `${quotedList}-${name}` : quotedList;
    const typing = { onkeydown, value: options[name], list, placeholder: blank };
    const offered = suggestions && h("datalist", { id: list }, suggestions.map((value) => h("option", { value })));
    return [field(label, h("input", { ...attributes, ...typing }), hint), offered];
  }

  const askedFields = () => asked.size > 0 && h("div.fields", [...asked].map(optionField));

  function otherFields() {
    const others = h("div.fields", Object.keys(FILE_OPTIONS).filter((name) => !asked.has(name)).map(optionField));
    return h("details", { "data-key": "options" }, h("summary", "Read it another way"), others);
  }

  return h("div.stack", zone, outcome);
}

function understanding({ understood, prices, ends }) {
  const range = "high" in understood.columns && "low" in understood.columns;
  const summary = facts([
    ["Rows", `${number(understood.rows)}, ${understood.spacing}`],
    ["Period", `${day(understood.first)} to ${day(understood.last)}`],
    prices && [
      "Values",
      [h("code", understood.columns[prices]), understood.adjusted && ", adjusted", range && ", with highs and lows"],
    ],
    !prices && ["Columns", number(Object.keys(understood.columns).length)],
    ["Dates", [h("code", understood.date_column), `, as ${ORDERS[understood.date_order].toLowerCase()}`]],
    ["Decimal mark", DECIMALS[understood.decimal]],
    understood.sheet && ["Sheet", understood.sheet],
    understood.encoding && ["Text encoding", understood.encoding],
    understood.rows_without_value > 0 && ["Rows without a value", number(understood.rows_without_value)],
  ]);
  const rows = Object.entries(ends).map(([date, value]) => [day(date), price(value)]);
  return h(
    "section.stack",
    { "aria-label": "How the file was read" },
    h("h3", "How the file was read"),
    h("div.halves", summary, prices && table("First and last rows", ["First and last rows", "Value"], rows, "compact")),
    reasons(formatNotes(understood, "notes")),
  );
}
