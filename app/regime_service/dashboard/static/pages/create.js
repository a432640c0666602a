// The form that makes a model, and the same form for changing one.

import { buildPrecondition, get, modelPath, send } from "../server/api.js";
import { fill, h } from "../ui/dom.js";
import { NAME_RULES } from "../ui/forms.js";
import { createMetadataFields } from "../ui/metadata.js";
import { failure, field, note, notice, tabs } from "../ui/pieces.js";
import { createBarFields } from "./bar-fields.js";
import { formPage, setupPage } from "./forms.js";
import { inputList } from "./input_list.js";
import { adminKeyHeld } from "./keys.js";
import { createPanelPicker } from "./panel-series.js";
import { recipeFields } from "./recipe.js";
import { sourcePicker } from "./source.js";

const NAME_HINT = "Letters, digits and dashes.";

const nameFor = (text) =>
  text
    .toLowerCase()
    .replace(/[^a-z0-9_.]+/g, "-")
    .replace(/^[-_.]+|[-_.]+$/g, "")
    .slice(0, 64);

export const createPage = () => formPage("New model", null, modelForm());

export const editPage = (name) => setupPage(`Edit ${name}`, name, ({ spec }) => modelForm(name, spec));

const section = (title, about, ...body) =>
  h("section.stack", { "aria-label": title }, h("header", h("h2", title), about && note(about)), body);

function modelForm(existing, given = {}) {
  let isNamed = Boolean(existing);
  const name = h("input", { ...NAME_RULES, value: existing, oninput: () => (isNamed = name.value !== "") });
  const bars = createBarFields(given);
  function onChoice(word, bar) {
    if (!isNamed && !existing) name.value = nameFor(word);
    if (bar) bars.setBar(bar);
  }
  const [panel, metadata] = [createPanelPicker(given, onChoice), createMetadataFields(given)];
  const [inputs, recipe] = [inputList(given.inputs ?? {}), recipeFields(given, panel.setCriterion)];
  const inputFields = h("fieldset.stack", inputs.element);
  const inputSection = section("Inputs", "Optional: spreads and other series that the model weighs beside the prices.", inputFields);

  function setSubject(subject) {
    recipe.setSubject(subject);
    bars.element.hidden = subject === "panel";
    inputSection.hidden = inputFields.disabled = subject === "panel" && !Object.keys(given.inputs ?? {}).length;
  }

  if (existing) setSubject(given.series ? "panel" : given.assets ? "basket" : "market");
  const prices = !existing
    ? marketOrBasket(onChoice, panel, setSubject)
    : given.series
      ? panel
      : sourcePicker({ ...given, source: given.prices }, { isBasket: Boolean(given.assets), onChoice });
  const problem = h("div", { role: "alert" });
  const submit = h("button.primary", existing ? "Save and refit" : "Make the model");

  async function store() {
    const wanted = name.value;
    if (!prices.isReady() || !(inputSection.hidden || inputs.isReady()))
      throw new Error("A file is still to be chosen, or a question about one to be answered.");
    if (!existing && (await get("models")).models.some((one) => one.name === wanted))
      return fill(problem, takenNotice(wanted));
    // A retrain changes the `etag` but not the spec, and must not cost the user their edits.
    const setup = existing && (await get(`admin/${modelPath(existing)}`));
    if (setup && JSON.stringify(setup.spec) !== JSON.stringify(given)) return fill(problem, buildConflictNotice());
    const { source, ...which } = await prices.stored(wanted);
    const settings = recipe.value(inputSection.hidden ? {} : await inputs.stored(wanted), which.series);
    // A publication lag belongs to its series and criterion.
    const lag = source === given.prices && settings.by === given.by ? given.lag : null;
    const spec = { ...settings, prices: source, ...which, lag, ...bars.getValue(), ...metadata.getValue() };
    await send("PUT", modelPath(wanted), spec, {}, buildPrecondition(setup?.etag));
    location.hash = `#/models/${wanted}`;
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (!(await adminKeyHeld())) return;
    submit.disabled = true;
    fill(problem);
    await store().catch((error) => fill(problem, failure(`The model was not ${existing ? "changed" : "made"}`, error)));
    submit.disabled = false;
  }

  return h(
    "form.card.parts",
    { onsubmit, oninput: () => fill(problem) },
    section(existing && !given.series ? "Prices" : "Data", null, prices.element, bars.element),
    inputSection,
    section("Settings", null, !existing && h("div.fields", field("Name", name, NAME_HINT)), recipe.element),
    section("About it", "Optional: for finding it in lists. Changing only these causes no refit.", metadata.element),
    existing &&
      note(`The present version serves until the new one is fitted. That goes live if it passes the fit checks and its
        regimes mean the same; otherwise it waits for your approval. No other model is touched: a file becomes a new dataset.`),
    problem,
    h("div.row.end", submit),
  );
}

function marketOrBasket(onChoice, panel, onSubject) {
  const pickers = [false, true].map((isBasket) => sourcePicker(null, { isBasket, onChoice }));
  const about = note("One regime for several assets, with their correlations and the risk of any weights in them.");
  const panes = [[0, "One market", pickers[0].element], [1, "A basket", h("div.stack", about, pickers[1].element)]];
  const panelNote = note("Several series with no price: the business cycle, growth and inflation, or clusters.");
  panes.push([2, "A panel", h("div.stack", panelNote, panel.element)]);
  const kind = tabs("What to model", panes, 0, (index) => onSubject(["market", "basket", "panel"][index]));
  const chosen = () => [...pickers, panel][kind.chosen];
  return { element: kind.element, isReady: () => chosen().isReady(), stored: (name) => chosen().stored(name) };
}

function buildConflictNotice() {
  const reload = h("button", { type: "button", onclick: () => location.reload() }, "Load the current settings");
  const cause = "Saving would undo that change, so nothing was saved.";
  return notice("caution", "Its settings were changed elsewhere after you opened this form", cause, h("div.row", reload));
}

function takenNotice(name) {
  const link = (place, text) => h("a.button", { href: `#/models/${name}/${place}` }, text);
  return notice(
    "caution",
    "That name is taken",
    `${name} is already a model, and nothing was changed. Choose another name, or go to that model.`,
    h("div.row", link("data", "Update its data"), link("edit", "Edit it")),
  );
}
