// Changes to a model. Each asks for an admin key if there is none, says what will happen, and waits for a yes.

import { buildPrecondition, modelPath, send } from "../server/api.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { notice, reasons } from "../ui/pieces.js";
import { formatNotes } from "../ui/words.js";
import { adminKeyHeld } from "./keys.js";

/** `model` is the state that the user saw. The server rejects the change if the model's `etag` differs by then. */
const changeModel = ({ name, etag }, method, route, body) =>
  send(method, modelPath(name, route), body, {}, buildPrecondition(etag));

async function confirmed(title, body, action, act) {
  return (await adminKeyHeld()) && ask({ title, body, action, act });
}

export function retrain(model) {
  const body = h("p", `A new version is fitted on the latest data. It goes live by itself if it passes the fit checks
    and its regimes mean the same; otherwise it waits for your approval.`);
  return confirmed(`Retrain ${model.name}?`, body, "Retrain", () => changeModel(model, "POST", "/retrain"));
}

const isRollback = (wanted, current) => wanted.promoted_at && wanted.version < current;

export const promotionName = (wanted, current) =>
  `${isRollback(wanted, current) ? "Roll back to" : "Promote"} version ${wanted.version}`;

export function promote(model, wanted) {
  const { name, version: current } = model;
  const replacing = current ? `, in place of version ${current}` : "";
  const body = [
    h("p", `Everything that reads ${name} gets the answers of version ${wanted.version} at once${replacing}. What was
      already published stays as it was.`),
    wanted.held.length > 0 && notice("caution", "This version needs approval", reasons(formatNotes(wanted, "held"))),
  ];
  const act = () => changeModel(model, "POST", "/promote", { version: wanted.version });
  const action = isRollback(wanted, current) ? "Roll back" : "Promote";
  return confirmed(`${promotionName(wanted, current)}?`, body, action, act);
}

/** The server sets aside the held version and the pending settings together. */
export function discard(model) {
  const { name, held, pending, version } = model;
  const what = [held && `version ${held.version}`, pending && "the new settings"].filter(Boolean).join(" and ");
  const body = h(
    "p",
    version
      ? `Version ${version} goes on serving, with its own settings.`
      : `${name} is left with no version to serve.`,
    held && ` Version ${held.version} stays under Versions, and can still be promoted.`,
  );
  return confirmed(`Discard ${what}?`, body, "Discard", () => changeModel(model, "POST", "/discard"));
}

export function stop(job) {
  const body = h("p", "It stores nothing more. Whatever is being served stays as it is.");
  return confirmed("Stop this fit?", body, "Stop", () => send("POST", `jobs/${job.id}/cancel`));
}

export async function remove(model) {
  const { name, version: isServed } = model;
  const body = [
    isServed && notice("caution", "It is being served", `Everything that reads ${name} gets an error from then on.`),
    h("p", `It will no longer be listed or refreshed. Its data, versions and published answers are kept, and no other
      model is touched.`),
  ];
  if (await confirmed(`Remove ${name}?`, body, "Remove", () => changeModel(model, "DELETE"))) location.hash = "#/";
}
