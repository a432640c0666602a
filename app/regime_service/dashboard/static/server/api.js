// Requests. Paths are relative, so the page also works under a proxy's prefix.

import { formatProblem } from "../ui/words.js";
import { runInPageScope } from "./page-scope.js";
import { heard, keepKey, lock, lost, regained, session } from "./session.js";

export const QUICK_MS = 10_000;
const CHANGE_MS = 60_000;
const PATIENT_MS = 300_000;
const REMEMBERED = 24;
const replies = new Map();

export class Problem extends Error {
  constructor(code, message, remedies = {}, fields = {}, reason = code) {
    super(message);
    Object.assign(this, { code, remedies, fields, reason });
  }
}

export function address(path, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  return `v1/${path}${given.size ? `?${given}` : ""}`;
}

export const modelPath = (name, rest = "") => `models/${encodeURIComponent(name)}${rest}`;

/** A successful response, or else a `Problem`. `secret` tries a key other than the session's. */
export async function request(url, { headers = {}, secret, ...options }) {
  const { key } = session;
  const sent = secret ?? key?.secret;
  const authorised = sent ? { ...headers, Authorization: `Bearer ${sent}` } : headers;
  const response = await fetch(url, { cache: "no-store", headers: authorised, ...options }).catch(() => null);
  if (response?.ok || response?.status === 304) {
    heard(response);
    return response;
  }
  // Whatever answers without a problem document is a proxy, not the service.
  if (!response?.headers.get("Content-Type")?.includes("problem+json")) {
    const message = response ? `The server answered ${response.status}.` : "The server cannot be reached.";
    throw new Problem("unreachable", message);
  }
  heard(response);
  const problem = await response.json();
  const { code, remedies, fields } = problem;
  if (!secret && key === session.key) {
    if (code === "wrong_key") keepKey(null, true);
    else if (code === "missing_key" || code === "unknown_host") lock();
  }
  throw new Problem(code, formatProblem(problem), remedies, fields, problem.reason);
}

/** A reply. While it is unchanged it is not sent again, and the same object is returned. */
export async function get(path, query, patience = PATIENT_MS) {
  const url = address(path, query);
  const known = replies.get(url);
  const headers = known?.tag ? { "If-None-Match": known.tag } : {};
  const read = async (...signals) => {
    const response = await request(url, { headers, signal: AbortSignal.any([AbortSignal.timeout(patience), ...signals]) });
    return response.status === 304 ? known : { tag: response.headers.get("ETag"), body: await response.json() };
  };
  // An admin read can be one step of a change, which must finish even if the page closes.
  const reply = await (path.startsWith("admin/") ? read() : runInPageScope(read));
  replies.delete(url);
  replies.set(url, reply);
  if (replies.size > REMEMBERED) replies.delete(replies.keys().next().value);
  return reply.body;
}

/** A reply that the server holds in memory. If it does not come at once, the server counts as lost. */
export async function getState(path) {
  try {
    const reply = await get(path, {}, QUICK_MS);
    setTimeout(regained); // by when the caller has put it in place of the old one
    return reply;
  } catch (error) {
    if (!(error instanceof Problem) || error.code === "unreachable") return lost();
    regained();
    throw error;
  }
}

/** A POST that stores nothing, and is aborted when the page closes. */
export const postQuery = (path, body, query) =>
  runInPageScope(async (signal) => {
    if (body instanceof Blob) await requireUnchanged(body);
    const options = { method: "POST", signal, body: body instanceof Blob ? body : JSON.stringify(body) };
    return (await request(address(path, query), options)).json();
  });

/** The precondition headers of a write: the resource still has `etag` or, without one, does not exist. */
export const buildPrecondition = (etag) => (etag ? { "If-Match": etag } : { "If-None-Match": "*" });

/** `body` is a file, sent as it is, or anything else, sent as JSON. */
export async function send(method, path, body, query, headers) {
  const isFile = body instanceof Blob;
  if (isFile) await requireUnchanged(body);
  const signal = AbortSignal.timeout(isFile ? 4 * PATIENT_MS : CHANGE_MS);
  const options = { method, signal, headers, body: isFile ? body : JSON.stringify(body) };
  const response = await request(address(`admin/${path}`, query), options).catch((error) => {
    if (!signal.aborted) throw error;
    throw new Problem("unreachable", "The server did not answer in time. It may still have done what was asked.");
  });
  return response.status === 204 ? null : response.json();
}

// A browser will not read a file that has changed since it was chosen, and a request reports that as a lost network.
async function requireUnchanged(file) {
  const reader = file.stream().getReader();
  await reader.read().catch(() => {
    throw new Problem("file_changed", `${file.name} has changed or moved since you chose it. Choose it again.`);
  });
  await reader.cancel();
}
