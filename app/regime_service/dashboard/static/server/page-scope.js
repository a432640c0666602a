// Ties requests to the page that made them, so that leaving a page frees the browser's connections and the server.

let controller = new AbortController();

/** Aborts the requests of the page that is closing. */
export function abortPageRequests() {
  controller.abort();
  controller = new AbortController();
}

/**
 * Runs `task` with a signal that aborts when the page closes. The result then never settles, so that the caller
 * neither reports an error nor makes its next request.
 * @template T
 * @param {(signal: AbortSignal) => Promise<T>} task
 * @returns {Promise<T>}
 */
export async function runInPageScope(task) {
  const { signal } = controller;
  const result = task(signal);
  await Promise.allSettled([result]);
  return signal.aborted ? new Promise(() => {}) : result;
}
