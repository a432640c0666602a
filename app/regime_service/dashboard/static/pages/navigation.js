// The links to each part of the dashboard, and to the API's reference.

import { h } from "../ui/dom.js";

const PLACES = [
  ["#/board", "Board"],
  ["#/", "Models"],
  ["#/compare", "Compare"],
  ["#/datasets", "Datasets"],
  ["#/webhooks", "Webhooks"],
];

export function navigation(hash) {
  const current = PLACES.findLast(([place]) => place !== "#/" && hash.startsWith(place))?.[0] ?? (hash && "#/");
  return [
    PLACES.map(([href, text]) => h("a", { href, "aria-current": href === current && "page" }, text)),
    h("a", { href: "docs", target: "_blank" }, "API reference"),
  ];
}
