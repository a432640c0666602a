// Back and reload return to where the reader was. A browser cannot do that alone for a page that is drawn later.

import { remembered } from "./remembering.js";

const positions = remembered("scroll");
let entry, wanted;

function approach() {
  if (wanted == null) return;
  scrollTo(0, wanted);
  if (scrollY >= wanted - 1) wanted = null;
}

/** Call when a page has been opened. A new visit starts at the top. */
export function restoreScroll() {
  if (!history.state?.entry) history.replaceState({ entry: String(Math.random()) }, "");
  entry = history.state.entry;
  wanted = positions[entry] ?? 0;
  approach();
}

history.scrollRestoration = "manual";
new ResizeObserver(approach).observe(document.body);
for (const type of ["wheel", "pointerdown", "keydown"])
  addEventListener(type, () => (wanted = null), { passive: true });
addEventListener("scroll", () => wanted == null && history.state?.entry === entry && (positions[entry] = scrollY));
