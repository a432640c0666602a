// Where events are sent: adding, changing, testing and removing webhooks, and what was delivered to each.

import { buildPrecondition, get, getState, send } from "../server/api.js";
import { ask } from "../ui/dialog.js";
import { fill, h, part, prose } from "../ui/dom.js";
import { commaSeparated, count, instant, number } from "../ui/format.js";
import { NAME_RULES } from "../ui/forms.js";
import { annotated, badge, facts, failure, field, note, notice, reasons, select, table } from "../ui/pieces.js";
import { adminKeyHeld, isAdmin } from "./keys.js";

const EVENTS = new Map([
  ["signal_change", "Signal changes"],
  ["regime_change", "Regime changes"],
  ["status", "Goes stale or recovers"],
  ["answer", "Every new answer"],
  ["correction", "An answer is corrected"],
  ["promotion", "A version goes live"],
  ["held", "A version needs approval"],
  ["monitoring", "Forecasts fail or pass their checks"],
]);
const FORMATS = [
  ["", "To suit the address"],
  ["json", "JSON, signed"],
  ["slack", "A Slack message"],
];
const [ATTEMPTS, MAX_ATTEMPTS] = [20, 1000];

const pathOf = (name, rest = "") => `webhooks/${encodeURIComponent(name)}${rest}`;

async function withLog(hook, limit = ATTEMPTS) {
  const log = await get(`admin/${pathOf(hook.name, "/deliveries")}`, { limit });
  return { ...hook, log, hasMore: log.length === limit && limit < MAX_ATTEMPTS };
}

export function webhooksPage() {
  let [hooks, wasAdmin] = [[], isAdmin()];
  // A secret is shown once, so it has a place of its own that a test's result does not take.
  const [saving, news] = [h("div.stack", { role: "status" }), h("div", { role: "status" })];
  const [secretNotices, logLimits] = [new Map(), new Map()];
  const problem = h("div", { role: "alert" });
  function clear(...names) {
    names.forEach((name) => secretNotices.delete(name));
    fill(saving, [...secretNotices.values()]);
    fill(news);
  }
  const button = (text, key, act, style = "button") =>
    h(style, { "data-key": `${text} ${key}`, onclick: (event) => act(event.target).then(refresh) }, text);

  async function edit(hook) {
    const saved = await editWebhook(hook, hooks);
    if (saved?.secret) {
      secretNotices.set(saved.name, savedNotice(saved));
      clear();
    } else if (saved) fill(news, savedNotice(saved));
  }

  async function test({ name, etag }, pressed) {
    pressed.disabled = true;
    fill(news, notice("plain", `Sending a test to ${name}…`));
    try {
      const attempt = await send("POST", pathOf(name, "/test"), undefined, {}, buildPrecondition(etag));
      const title = `The test ${attempt.delivered ? "reached" : "did not reach"} ${name}`;
      fill(news, notice(attempt.delivered ? "plain" : "caution", title, outcome(attempt)));
    } catch (error) {
      fill(news, failure("The test could not be sent", error));
    }
    pressed.disabled = false;
  }

  async function remove({ name, etag }) {
    const body = h("p", "Nothing more is sent to it, not even events that are waiting. Its log goes with it.");
    const act = () => send("DELETE", pathOf(name), undefined, {}, buildPrecondition(etag));
    if (await ask({ title: `Remove ${name}?`, body, action: "Remove", act })) clear(name);
  }

  const actions = (hook) => [
    button("Send a test", hook.name, (pressed) => test(hook, pressed)),
    button("Edit", hook.name, () => edit(hook)),
    button("Remove", hook.name, () => remove(hook)),
  ];
  const showMore = ({ name, log, hasMore }) =>
    hasMore && button("Show earlier attempts", name, async () => logLimits.set(name, Math.min(5 * log.length, MAX_ATTEMPTS)));
  const add = button("New webhook", "", () => edit(), "button.primary");
  const enter = button("Enter an admin key", "", adminKeyHeld, "button.primary");
  const listing = part(h("div.stack"), (listed) => {
    if (!listed) return gate("An admin key is needed", enter);
    return listed.length ? listed.map((hook) => webhookCard(hook, actions(hook), showMore(hook))) : gate("No webhooks yet");
  });

  async function refresh() {
    add.hidden = !isAdmin();
    if (!isAdmin()) {
      clear(...secretNotices.keys());
      listing.show(null);
      return getState("key").catch(() => {}); // only to know whether the server is there
    }
    try {
      const listed = await getState("admin/webhooks");
      if (!listed) return;
      hooks = await Promise.all(listed.map((hook) => withLog(hook, logLimits.get(hook.name))));
      listing.show(isAdmin() ? hooks : null);
      fill(problem);
    } catch (error) {
      if (error.code !== "unreachable") fill(problem, failure("The webhooks could not be listed", error));
    }
  }

  const about = note("Each sends the events that you choose to Slack or to a system of yours, until they arrive.");
  const heading = h("div.heading", h("div", h("h1", "Webhooks"), about), add);
  return {
    title: "Webhooks",
    element: [heading, problem, saving, news, listing.element],
    refresh,
    tick: () => wasAdmin !== (wasAdmin = isAdmin()) && refresh(),
  };
}

const gate = (title, action) => h("div.card.gate", h("h2", title), action);

const outcome = ({ delivered, status, error, seconds }) =>
  delivered ? `Accepted (${status}) in ${number(1000 * seconds)} ms` : prose(error);

function savedNotice({ name, secret, notes }) {
  const advice = "Copy its secret now, as it is not shown again. The receiver checks each signature with it: ";
  const tone = secret || notes.length ? "caution" : "plain";
  return notice(tone, `${name} is saved`, secret && h("p", advice, h("code.secret", secret)), reasons(notes));
}

function webhookCard(hook, actions, showMore) {
  const { name, url, models, events, format, waiting, failures, error, retry_at: retry, log } = hook;
  const state = failures ? ["failed", "Failing"] : waiting ? ["behind", "Sending"] : ["ok", "Nothing waiting"];
  const attempt = (one) => [
    instant(one.at, true),
    annotated(EVENTS.get(one.type) ?? "Test", one.model && [one.model, one.summary && [": ", prose(one.summary)]]),
    annotated(outcome(one), one.attempt > 1 && `Attempt ${one.attempt}`),
  ];
  const next = hook.disabled
    ? " Nothing more is sent until you edit or test it."
    : retry && ` The next is due at ${instant(retry, true)}.`;
  return h(
    "section.card.hook",
    { "aria-label": name },
    h("div.heading", h("div.row", h("h2", name), badge(...state)), h("div.row.actions", actions)),
    failures > 0 && notice("caution", `${count(failures, "attempt")} in a row failed`, prose(error), next),
    facts([
      ["Sent to", [url, format === "slack" && ", as Slack messages"]],
      ["Models", models.join(", ") || "All"],
      ["When", events.length === EVENTS.size ? "Any event" : events.map((type) => EVENTS.get(type) ?? type).join("; ")],
      ["Waiting", count(waiting, "event")],
    ]),
    log.length
      ? table(`Deliveries to ${name}`, ["Latest attempts", "Event", "Result"], log.map(attempt), "attempts")
      : note("Nothing has been sent yet."),
    showMore && h("div.row", showMore),
  );
}

/** Resolves to the webhook as it was saved, or to nothing. Without `hook`, it makes a new one. */
async function editWebhook(hook, others) {
  let saved;
  const name = h("input", { ...NAME_RULES, value: hook?.name });
  const placeholder = `${hook?.url ?? "https://example.com"}/…`;
  const url = h("input", { type: "url", required: !hook, autocomplete: "off", placeholder });
  const models = h("input", { value: hook?.models.join(", "), placeholder: "All" });
  const [format, rotate] = [select({}, FORMATS, hook?.format ?? ""), h("input", { type: "checkbox" })];
  const wanted = hook?.events ?? ["signal_change", "status"];
  const tickBox = (value) => h("input", { type: "checkbox", value, checked: wanted.includes(value) });
  const boxes = [...EVENTS.keys()].map(tickBox);

  async function act() {
    const events = boxes.filter((box) => box.checked).map((box) => box.value);
    if (!events.length) throw new Error("Tick at least one event.");
    if (!hook && others.some((other) => other.name === name.value))
      throw new Error(`There is a webhook called \`${name.value}\` already. Edit it, or choose another name.`);
    const terms = { models: commaSeparated(models.value), events, format: format.value || null };
    const settings = { url: url.value || null, ...terms, rotate_secret: rotate.checked };
    saved = await send("PUT", pathOf(name.value), settings, {}, buildPrecondition(hook?.etag));
  }

  const body = [
    !hook && field("Name", name),
    field("Address", url, hook ? "Leave it empty to keep the present one." : "Only its host is ever shown again."),
    field("Models", models, "Names with commas between, or empty for all."),
    h("fieldset.ticked", h("legend", "Send when"), boxes.map((box) => h("label", box, EVENTS.get(box.value)))),
    field("Send as", format),
    hook && h("div.ticked", h("label", rotate, "Replace its secret")),
  ];
  await ask({ title: hook ? `Edit ${hook.name}` : "New webhook", body, action: "Save", act });
  return saved;
}
