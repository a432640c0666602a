// The part of a form that gives a model other series to weigh beside its prices.

import { h } from "../ui/dom.js";
import { NAME_RULES, numberInput, typed } from "../ui/forms.js";
import { NAMED_INPUTS } from "../ui/kinds.js";
import { field, select } from "../ui/pieces.js";
import { TRANSFORMS, featureName } from "../ui/words.js";
import { sourcePicker } from "./source.js";

const USUAL_SOURCES = {
  ted: "h15:ted",
  term_10y2y: "h15:term_10y2y",
  term_10y3m: "h15:term_10y3m",
  high_yield: "yahoo:HYG",
  vix: "yahoo:^VIX",
};
const [ANOTHER, USUAL] = ["another series", "As is usual for it"];

/** `given` is a spec's `inputs`, and `stored(model)` resolves to the same for what the form now says. */
export function inputList(given) {
  const [rows, list] = [new Set(), h("div.stack")];
  const offers = [...NAMED_INPUTS.map((name) => [name, featureName(name)]), [ANOTHER, "Another series…"]];
  const adder = select({ onchange: addChosen }, [["", "Choose…"], ...offers]);

  function offer() {
    const names = [...rows].map((row) => row.name());
    for (const option of adder.options) option.disabled = option.value !== "" && names.includes(option.value);
    adder.value = "";
  }

  function add(name, stated) {
    const row = inputRow(name, stated, () => {
      rows.delete(row);
      row.element.remove();
      offer();
    });
    rows.add(row);
    list.append(row.element);
    offer();
  }

  function addChosen() {
    add(adder.value === ANOTHER ? "" : adder.value, { source: USUAL_SOURCES[adder.value] });
  }

  async function stored(model) {
    const inputs = {};
    for (const row of rows) {
      if (Object.hasOwn(inputs, row.name())) throw new Error(`Two inputs are called ${row.name()}. Rename one.`);
      inputs[row.name()] = await row.stored(model);
    }
    return inputs;
  }

  Object.entries(given).forEach((pair) => add(...pair));
  return {
    element: [list, h("div.fields", field("Add an input", adder))],
    stored,
    isReady: () => [...rows].every((row) => row.isReady()),
  };
}

function inputRow(givenName, stated, remove) {
  const hasDefaults = NAMED_INPUTS.includes(givenName);
  const name = h("input", { ...NAME_RULES, value: givenName });
  const source = sourcePicker(stated.source && stated);
  const first = ["", hasDefaults ? USUAL : "Choose…"];
  const transform = select({ required: !hasDefaults }, [first, ...TRANSFORMS], stated.transform);
  const lag = numberInput(stated.lag, { min: 0, step: 1, required: !hasDefaults, placeholder: hasDefaults && USUAL });
  const title = givenName ? featureName(givenName) : "Another series";
  const element = h(
    "section.stack.inset",
    { "aria-label": title },
    h("div.heading", h("h3", title), h("button.quiet", { type: "button", onclick: remove }, "Leave out")),
    source.element,
    h(
      "div.fields",
      !hasDefaults && field("Called", name, "Letters, digits and dashes."),
      field("Transform", transform),
      field("Trading days until known", lag, "From a row’s date until it is published. Too few causes look-ahead."),
    ),
  );
  const stored = async (model) => ({
    ...(await source.stored(`${model}-${name.value}`)),
    transform: transform.value || null,
    lag: typed(lag),
    end: stated.end,
    continued_by: stated.continued_by,
  });
  return { element, stored, name: () => name.value, isReady: source.isReady };
}
