// What a reader has chosen on a page is kept for as long as the tab is open.

/** An object to change in place. It is as it was left, after a reload too. */
export function remembered(name, defaults = {}) {
  const kept = { ...defaults, ...JSON.parse(sessionStorage.getItem(`regimes.${name}`)) };
  addEventListener("pagehide", () => sessionStorage.setItem(`regimes.${name}`, JSON.stringify(kept)));
  return kept;
}
