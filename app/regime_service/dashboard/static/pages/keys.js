// Entering and forgetting a key.

import { Problem, address, request } from "../server/api.js";
import { keepKey, session } from "../server/session.js";
import { ask } from "../ui/dialog.js";
import { fill, h, prose } from "../ui/dom.js";
import { failure, field, note, notice } from "../ui/pieces.js";

const KEPT = "It is kept in this tab until you close it.";
const WHERE = `Changing models takes an admin key. The first one is printed when the service first starts, or saved as
  \`admin.key\` in its data directory.`;

function keyField() {
  const input = h("input", { type: "password", required: true, autocomplete: "off", autofocus: true });
  return [input, field("Key", input, KEPT)];
}

async function adopt(typed, role) {
  const secret = typed.trim();
  const wrong = new Problem("wrong_key", "That key is wrong, or has been revoked.");
  if (!/^[ -~]+$/.test(secret)) throw wrong;
  const response = await request(address("key"), { secret }).catch((error) => {
    throw error.code === "wrong_key" ? wrong : error;
  });
  const key = await response.json();
  if (role && key.role !== role)
    throw new Problem("forbidden", `That key has the role \`${key.role}\`, and this needs \`${role}\`.`);
  keepKey({ secret, name: key.name, role: key.role });
}

function askForKey(role) {
  const [input, control] = keyField();
  return ask({
    title: role ? "Enter an admin key" : "Enter a key",
    body: [h("p", prose(WHERE)), control],
    action: "Use key",
    act: () => adopt(input.value, role),
  });
}

export const isAdmin = () => session.key?.role === "admin";

/** With such a key, whatever has the class `changes` is hidden. With no key it shows, and asks for one. */
export const isReadOnly = () => Boolean(session.key) && !isAdmin();

/** Resolves to whether the page holds an admin key, having asked for one if it did not. */
export const adminKeyHeld = async () => isAdmin() || askForKey("admin");

export function keyButton() {
  const { key } = session;
  const [title, onclick] = [key && `${key.name} (${key.role})`, () => (key ? keepKey(null) : askForKey())];
  return h("button.quiet", { "data-key": "key", title, onclick }, key ? "Forget key" : "Enter key");
}

export function lockedPage() {
  const [input, control] = keyField();
  const revoked = session.revoked && notice("caution", "Your key no longer works", "It may have been revoked.");
  const problem = h("div", { role: "alert" }, revoked);
  const onsubmit = (event) => {
    event.preventDefault();
    adopt(input.value).catch((error) => fill(problem, failure("That did not work", error)));
  };
  const why = note("This service shows its models only to those who have a key. One with any role will do.");
  const title = "A key is needed";
  const body = [h("h1", title), why, control, problem, h("button.primary", "Use key")];
  return { title, element: h("form.card.gate", { onsubmit }, body) };
}
