// What the page knows of its link to the server: the key, whether it is in contact, and the server's time.

const STORED_KEY = "regimes.key";
const listeners = new Set();
let clockOffset = 0;

export const session = {
  /** `{ secret, name, role }`. It lasts as long as the tab, and is sent only in a header. */
  key: JSON.parse(sessionStorage.getItem(STORED_KEY)),
  /** The server wants a key for reading, and the page has none. */
  locked: false,
  /** The server has refused the key that the page held. */
  revoked: false,
  /** When the server was last heard from, if it has since been lost. */
  lostSince: null,
};
let lastHeard = Date.now();

export const onSessionChange = (listener) => listeners.add(listener);

function update(changes) {
  if (Object.entries(changes).every(([name, value]) => session[name] === value)) return;
  Object.assign(session, changes);
  listeners.forEach((listener) => listener());
}

export function keepKey(key, revoked = false) {
  if (key) sessionStorage.setItem(STORED_KEY, JSON.stringify(key));
  else sessionStorage.removeItem(STORED_KEY);
  update({ key, locked: false, revoked });
}

export const lock = () => update({ locked: true, lostSince: null });

/** The time on the server's clock, so that a reader's slow clock cannot keep an answer fresh. */
export const now = () => Date.now() + clockOffset;

export function heard(response) {
  const stamped = Date.parse(response.headers.get("Date"));
  if (stamped) clockOffset = stamped - Date.now();
  lastHeard = now();
}

/** Hearing from the server is not enough: what the page shows is confirmed only once it has been read again. */
export const regained = () => update({ lostSince: null });

export const lost = () => update({ lostSince: lastHeard });

/** A model's status at this moment, whatever it was when the server last spoke. */
export function statusOf({ status, answer }) {
  if (answer?.valid_until && now() > Date.parse(answer.valid_until)) return "stale";
  return session.lostSince && (status === "ok" || status === "degraded") ? "unconfirmed" : status;
}
