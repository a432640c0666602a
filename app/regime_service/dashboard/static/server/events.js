// The event stream. It is read with `fetch`, because an `EventSource` cannot put a key in a header.
// A browser allows six connections to a server among all its windows, so one window reads it for the rest. They choose
// that one by talking, because Web Locks need HTTPS and some phones have no shared workers.

import { address, request } from "./api.js";

const RETRY_MS = 2000;
const BEAT_MS = 500;
const BEATS_OF_PATIENCE = 4;
let lastId;

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Calls `notify(event)` for each event, and `notify()` when the stream opens or breaks. It reconnects, and resumes
 * after the last event that this window knows of. Returns a function that stops it.
 */
export function listen(notify) {
  const [windows, rank] = [new BroadcastChannel(`regimes.events ${location.pathname}`), Math.random()];
  let [reading, patience, timer] = [null, 1, null];
  const say = (news) => windows.postMessage({ rank, lastId, news });

  // Only a reader speaks. Of two that hear each other, the lower gives way.
  windows.onmessage = ({ data }) => {
    if (reading && data.rank < rank) return;
    reading?.abort();
    [reading, patience, lastId] = [null, BEATS_OF_PATIENCE, data.lastId];
    if (data.news) notify(data.news.event);
  };

  function beat() {
    if (!reading && patience-- <= 0) {
      reading = new AbortController();
      keepReading(reading.signal, (event) => {
        say({ event });
        notify(event);
      });
    }
    if (reading) say();
    timer = setTimeout(beat, BEAT_MS);
  }

  beat();
  return () => {
    clearTimeout(timer);
    reading?.abort();
    windows.close();
  };
}

async function keepReading(signal, notify) {
  const tell = (event) => signal.aborted || notify(event);
  while (!signal.aborted) {
    await read(signal, tell).catch(() => {});
    tell();
    await pause(RETRY_MS);
  }
}

async function read(signal, notify) {
  const response = await request(address("events"), { headers: lastId ? { "Last-Event-ID": lastId } : {}, signal });
  notify();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const messages = (unfinished + chunk.value).split(/\r?\n\r?\n/);
    unfinished = messages.pop();
    for (const message of messages) {
      const field = (name) => message.match(new RegExp(`(?:^|\\n)${name}: ?([^\\r\\n]*)`))?.[1];
      lastId = field("id") ?? lastId;
      if (field("data")) notify(JSON.parse(field("data")));
    }
  }
}
