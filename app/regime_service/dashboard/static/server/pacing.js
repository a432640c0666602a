// Keeps a burst of events from becoming a burst of requests.

/** Makes `work` run one call at a time, `pause` milliseconds apart. Calls made meanwhile become one more run. */
export function paced(work, pause) {
  let [running, wanted] = [false, false];
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await work();
        await new Promise((resolve) => setTimeout(resolve, pause));
      }
    } finally {
      running = false;
    }
  };
}
