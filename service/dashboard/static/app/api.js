// Requests. Reading outlasts any outage, so pages need no code for one. A change is sent only once.

import { connected, pause, waitOut } from "./connection.js";
import { askForToken, token } from "./token.js";

const PATIENCE = 20; // seconds, after which a silent server counts as gone
const LONGEST_RETRY = 8;
const HIDDEN_PERIOD = 10; // between polls, which still keep the tab's title up to date
const CAUSES = {
  429: "The server is too busy to answer.",
  500: "The server failed to answer.",
  503: "The server cannot reach its database.",
};
const UNREACHABLE = "The server cannot be reached.";

/** A refusal, with the fields of the server's problem document. */
export class Problem extends Error {
  constructor(document) {
    super(document.detail);
    Object.assign(this, document);
  }
}

/** Of a response or a Problem: whether the same request may well succeed later. */
export const isOutage = ({ status, detail }) => status === 429 || status >= 500 || detail === UNREACHABLE;

export async function get(path, signal, how = {}) {
  return (await read(path, signal, how)).body;
}

/** For the routes that analyse a program. They may wait their turn, and one that fails on it would fail again. */
export const SLOW = { patience: 300, isFaultFinal: true };

/** A function that reads a path again and again. While nothing changes, it gives the same object and no body travels. */
export function watcher(signal) {
  let last = {};
  return async (path) => {
    const known = last.path === path ? last : {};
    const { response, body } = await read(path, signal, { headers: known.tag && { "If-None-Match": known.tag } });
    if (response.status === 304) return known.body;
    last = { path, tag: response.headers.get("ETag"), body };
    return body;
  };
}

/** Call `step` now, and again `period()` seconds after each call has ended. Resolves after the first. */
export async function poll(signal, period, step) {
  await step();
  (async () => {
    for (;;) {
      await pause(Math.max(period(), document.hidden ? HIDDEN_PERIOD : 0), signal);
      await step();
    }
  })().catch((error) => signal.aborted || dispatchEvent(new CustomEvent("pagefault", { detail: error })));
}

/** Without `mayPrompt`, a token that only reads gives a Problem instead of the prompt. */
export async function post(path, document, { signal, mayPrompt = true } = {}) {
  const content = document ? { body: JSON.stringify(document), headers: { "Content-Type": "application/json" } } : {};
  for (;;) {
    const { response, body } = await send(path, { method: "POST", signal, ...content });
    signal?.throwIfAborted();
    if (!response) throw new Problem({ detail: UNREACHABLE });
    if (response.ok) return body;
    const toWrite = response.status === 403;
    const mayHelp = response.status === 401 || (toWrite && token() && mayPrompt);
    if (!(mayHelp && (await askForToken({ toWrite })))) throw problemOf(response, body);
  }
}

async function read(path, signal, { patience = PATIENCE, isFaultFinal = false, headers }) {
  for (let delay = 1; ;) {
    const used = token();
    const limited = AbortSignal.any([signal, AbortSignal.timeout(1000 * patience)]);
    const { response, body } = await send(path, { headers, signal: limited });
    signal.throwIfAborted();
    if (!response || (isOutage(response) && !(isFaultFinal && response.status === 500))) {
      await waitOut((body && CAUSES[response.status]) ?? UNREACHABLE, delay, signal);
      delay = Math.min(2 * delay, LONGEST_RETRY);
    } else if (response.status === 401) {
      if (token() === used) await askForToken({ toWrite: false });
    } else {
      connected(response);
      if (delay > 1) dispatchEvent(new Event("wake")); // the other requests need wait no longer
      if (response.status >= 400) throw problemOf(response, body);
      return { response, body };
    }
  }
}

async function send(path, { headers, ...options }) {
  const authorization = token() ? { Authorization: `Bearer ${token()}` } : {};
  try {
    const response = await fetch(path, { ...options, cache: "no-store", headers: { ...headers, ...authorization } });
    const text = await response.text();
    return { response, body: text && response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : null };
  } catch {
    return {};
  }
}

function problemOf(response, body) {
  return new Problem(body ?? { status: response.status, detail: `The server answered ${response.status}.` });
}
