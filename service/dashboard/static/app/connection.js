// Whether the server answers, and what time it has.

import { h, patch } from "./dom.js";

const light = document.getElementById("connection");
const banner = document.getElementById("offline");
let lastAnswer = null;
let clockOffset = 0;
let waiting = 0; // requests that will be tried again

/** Seconds since the epoch, by the clock that stamps the jobs. */
export const now = () => Date.now() / 1000 + clockOffset;

export function connected(response) {
  const time = response.headers.get("Polyevo-Time");
  if (time) clockOffset = Number(time) - Date.now() / 1000;
  if (waiting) return;
  lastAnswer = new Date();
  show("live", "Live");
}

/** Pause before a request is tried again, and say why meanwhile. */
export async function waitOut(cause, seconds, signal) {
  show("offline", "Retrying");
  const age = lastAnswer ? ` What you see is from ${lastAnswer.toLocaleTimeString()}.` : "";
  const retry = h("button", { onclick: () => dispatchEvent(new Event("wake")) }, "Try now");
  patch(banner, h("span", h("strong", cause), `${age} This page keeps trying, and catches up by itself.`), retry);
  waiting++;
  try {
    await pause(seconds, signal);
  } finally {
    waiting--;
  }
}

function show(state, text) {
  light.dataset.state = state;
  patch(light, h("span", text));
  banner.hidden = state === "live";
}

/** Ends early when the tab is looked at again, or the user asks. Throws once `signal` is aborted. */
export function pause(seconds, signal) {
  signal.throwIfAborted();
  return new Promise((resolve, reject) => {
    const listening = new AbortController();
    const end = () => {
      clearTimeout(timer);
      listening.abort();
      if (signal.aborted) reject(signal.reason);
      else resolve();
    };
    const timer = setTimeout(end, 1000 * seconds);
    signal.addEventListener("abort", end, { signal: listening.signal });
    for (const event of ["wake", "online", "visibilitychange"])
      addEventListener(event, end, { signal: listening.signal });
  });
}
