// The shell: which page is shown, and what keeps it current.
// A page is `{ title, element, refresh(), tick(), concerns(event), isBusy(), dispose() }`; the first two are required.

import { boardPage, firstPage } from "./pages/board.js";
import { createComparisonPage } from "./pages/comparison.js";
import { createPage, editPage } from "./pages/create.js";
import { createDatasetsPage, createRevisionsPage } from "./pages/datasets.js";
import { isReadOnly, keyButton, lockedPage } from "./pages/keys.js";
import { modelPage } from "./pages/model.js";
import { navigation } from "./pages/navigation.js";
import { overviewPage } from "./pages/overview.js";
import { updatePage } from "./pages/update.js";
import { webhooksPage } from "./pages/webhooks.js";
import { listen } from "./server/events.js";
import { abortPageRequests } from "./server/page-scope.js";
import { paced } from "./server/pacing.js";
import { onSessionChange, session } from "./server/session.js";
import { setPageZone } from "./ui/bar-times.js";
import { fill, h, part } from "./ui/dom.js";
import { instant } from "./ui/format.js";
import { restoreScroll } from "./ui/scrolling.js";
import { themeButton } from "./ui/theme.js";

// Events announce new answers. Asking now and then finds the rest: new models, failed jobs, a silent network.
const POLL_SECONDS = 10;
const STORED_THEME = "regimes.theme";
const PAGES = { "": firstPage, "#/board": boardPage, "#/webhooks": webhooksPage, "#/new": createPage, "#/datasets": createDatasetsPage };

const main = document.getElementById("page");
let page, refresh, stopListening;
let [listeningWith, wasLocked, seconds] = [null, false, 0];

if (localStorage.getItem(STORED_THEME)) document.documentElement.dataset.theme = localStorage.getItem(STORED_THEME);
const theme = themeButton((chosen) => localStorage.setItem(STORED_THEME, chosen));

const tools = part(document.getElementById("tools"), (lostSince, locked) => {
  const words = lostSince ? "Offline" : isReadOnly() ? "Read-only" : "Connected";
  return locked ? theme : [h(lostSince ? "span.link.lost" : "span.link", h("span", words)), theme, keyButton()];
});
const contact = part(document.getElementById("contact"), (lostSince) => {
  const since = lostSince && ` since ${instant(lostSince)}. What you see may be out of date. Still trying.`;
  return since && h("p", h("strong", "No contact with the server"), since);
});

function pageAt(hash) {
  const [, name, version] = hash.match(/^#\/models\/([\w.-]+)(?:\/versions\/(\d+))?$/) ?? [];
  if (name) return modelPage(name, version && Number(version));
  const [, changed, form] = hash.match(/^#\/models\/([\w.-]+)\/(edit|data)$/) ?? [];
  if (changed) return form === "edit" ? editPage(changed) : updatePage(changed);
  const [, dataset] = hash.match(/^#\/datasets\/((?:[\w.:^=&@-]|%[2-7][\dA-F])+)$/) ?? [];
  if (dataset) return createRevisionsPage(decodeURIComponent(dataset));
  if (hash.split("?")[0] === "#/compare") return createComparisonPage();
  return (PAGES[hash] ?? overviewPage)();
}

function open() {
  page?.dispose?.();
  abortPageRequests();
  setPageZone();
  const opened = (page = session.locked ? lockedPage() : pageAt(location.hash));
  refresh = paced(() => page === opened && opened.refresh?.(), 500);
  document.title = `${page.title} · regimes`;
  fill(document.getElementById("pages"), navigation(location.hash));
  fill(main, page.element);
  restoreScroll();
  refresh();
}

// A hidden tab's timers are slowed, so it leaves the stream to the windows that can be seen.
function follow() {
  stopListening?.();
  listeningWith = session.key;
  if (session.locked || document.hidden) return;
  stopListening = listen((event) => (!event || page.concerns?.(event)) && refresh());
}

function showSession() {
  document.body.classList.toggle("read-only", isReadOnly());
  tools.show(session.lostSince, session.locked, session.key?.name, session.key?.role);
  contact.show(session.lostSince);
  page.tick?.();
}

onSessionChange(() => {
  const lockChanged = session.locked !== wasLocked;
  wasLocked = session.locked;
  if (lockChanged) open();
  if (lockChanged || session.key !== listeningWith) follow();
  showSession();
});

addEventListener("hashchange", () => {
  document.querySelector("dialog")?.close();
  open();
  main.focus({ preventScroll: true });
});

document.addEventListener("visibilitychange", () => {
  follow();
  page.tick?.();
});

setInterval(() => {
  page.tick?.();
  if (!document.hidden && (++seconds % POLL_SECONDS === 0 || page.isBusy?.())) refresh();
}, 1000);

open();
follow();
showSession();
