// Saying what a doubtful value is, so that the models that read it can answer again.

import { buildPrecondition, get, modelPath, send } from "../server/api.js";
import { ask } from "../ui/dialog.js";
import { h, prose } from "../ui/dom.js";
import { day } from "../ui/format.js";
import { failure, field, select } from "../ui/pieces.js";
import { adminKeyHeld } from "./keys.js";
import { othersNotice } from "./notices.js";

const VERDICTS = [
  ["", "Choose…"],
  ["real", "A real move"],
  ["split", "A split, or new units"],
  ["missing", "A bad tick, to leave out"],
];

/** Asks about each of a model's doubtful values in turn, and resolves to whether any was settled. */
export async function settle(name) {
  if (!(await adminKeyHeld())) return false;
  const told = (body) => ask({ title: "Nothing was resolved", body, action: "Close", act() {} });
  const next = async () => (await get(`admin/${modelPath(name)}`)).feeds.find((feed) => feed.unsettled.length);
  let settled = 0;
  try {
    let feed = await next();
    if (!feed) await told(h("p", "No anomaly is waiting to be resolved."));
    for (; feed && (await settleFirst(feed)); feed = await next()) settled++;
  } catch (error) {
    await told(failure("The anomalies could not be read", error));
  }
  return settled > 0;
}

function settleFirst(feed) {
  const [{ column, date, message }] = feed.unsettled;
  const ratio = h("input", { type: "number", min: 1e-9, step: "any", required: true, disabled: true });
  const ratioField = field("New shares for each old one", ratio, "4 for a 4-for-1 split; 0.1 for a 1-for-10.");
  const onchange = () => (ratioField.hidden = ratio.disabled = verdict.value !== "split");
  const verdict = select({ required: true, onchange }, VERDICTS);
  onchange();
  return ask({
    title: `Resolve ${feed.is_wide ? column : feed.dataset} on ${day(date)}`,
    body: [h("p", prose(message)), field("What is it?", verdict), ratioField, othersNotice(feed)],
    action: "Resolve",
    act: () =>
      send("POST", `datasets/${encodeURIComponent(feed.dataset)}/settle`, {
        date,
        column,
        verdict: verdict.value,
        ratio: ratio.disabled ? null : Number(ratio.value),
      }, {}, buildPrecondition(feed.etag)),
  });
}
