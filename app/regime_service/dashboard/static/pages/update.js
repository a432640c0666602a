// Bringing a model's data up to date. Rows are added or corrected here, and never dropped.

import { modelPath, send } from "../server/api.js";
import { fill, h } from "../ui/dom.js";
import { day } from "../ui/format.js";
import { card, failure, note, reasons } from "../ui/pieces.js";
import { featureName } from "../ui/words.js";
import { buildFileUpdateCard } from "./file-update.js";
import { buildDatasetLink } from "./datasets.js";
import { setupPage } from "./forms.js";
import { othersNotice } from "./notices.js";

const isProvided = (feed) => feed.dataset.includes(":");
const titleOf = (feed) => [...new Set(feed.series.map((key) => featureName(key.split(":")[0])))].join(", ");

export const updatePage = (name) =>
  setupPage(`Update the data of ${name}`, name, ({ feeds }) => [
    note("The model keeps its settings and its version, and its answer moves on to the new rows."),
    feeds.filter((feed) => !isProvided(feed)).map((feed) => buildFileUpdateCard(name, feed, titleOf(feed))),
    feeds.some(isProvided) && providersCard(name, feeds.filter(isProvided)),
    h("p.note.row", "Revisions and decisions:", feeds.map(({ dataset }) => h("a", { href: buildDatasetLink(dataset) }, dataset))),
  ]);

function providersCard(model, feeds) {
  const problem = h("div", { role: "alert" });
  const onclick = () =>
    send("POST", modelPath(model, "/refresh")).then(
      () => (location.hash = `#/models/${model}`),
      (error) => fill(problem, failure("Nothing was fetched", error)),
    );
  const line = (feed) =>
    `${titleOf(feed)}: \`${feed.dataset}\`, ${feed.last_date ? `up to ${day(feed.last_date)}` : "not fetched yet"}`;
  return card(
    "From providers",
    "The server fetches these by itself whenever a row is due.",
    othersNotice({ others: [...new Set(feeds.flatMap((feed) => feed.others))] }),
    reasons(feeds.map(line)),
    problem,
    h("div.row.end", h("button", { onclick }, "Fetch now")),
  );
}
