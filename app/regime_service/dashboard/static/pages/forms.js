// The frame of a page that changes something.

import { get, getState, modelPath } from "../server/api.js";
import { fill, h } from "../ui/dom.js";
import { failure, note, notice } from "../ui/pieces.js";
import { adminKeyHeld, isAdmin, isReadOnly } from "./keys.js";

const keyNotice = (then) =>
  notice(
    "plain",
    "This takes an admin key",
    h("div.row", h("button", { onclick: async () => (await adminKeyHeld()) && then() }, "Enter an admin key")),
  );

/** `model` is the one to go back to, if any. */
export function formPage(title, model, content) {
  const back = h("a.back", { href: model ? `#/models/${model}` : "#/" }, model ?? "All models");
  const barred = h("div", { hidden: true }, keyNotice(tick));
  function tick() {
    [barred.hidden, content.hidden] = [!isReadOnly(), isReadOnly()];
  }
  tick();
  return {
    title,
    element: h("div.stack.narrow", h("nav", back), h("h1", title), barred, content),
    // Nothing here goes out of date, but the page must still notice a lost server or a refused key.
    refresh: () => getState("key").catch(() => {}),
    tick,
  };
}

/** A page that `render(setup)` draws once, from the model's spec and datasets. Only an admin may read those. */
export function setupPage(title, model, render) {
  let isAsked = false;
  const content = h("div.stack", keyNotice(load));
  const page = formPage(title, model, content);

  async function load() {
    if (isAsked || !isAdmin()) return;
    isAsked = true;
    fill(content, note("Loading…"));
    const retry = () => ((isAsked = false), load());
    const refusal = (error) => [
      failure("This could not be loaded", error),
      h("div", h("button", { onclick: retry }, "Try again")),
    ];
    fill(content, await get(`admin/${modelPath(model)}`).then(render, refusal));
  }

  load();
  return { ...page, tick: () => (page.tick(), load()) };
}
