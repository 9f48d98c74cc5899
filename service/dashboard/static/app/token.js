// The token: asked for when the server wants one, or taken from the link that it printed, and kept in this browser.

import { h } from "./dom.js";
import { here, remember } from "./links.js";
import { dialog } from "../widgets/dialog.js";

const KEY = "polyevo.token";
const PATIENCE = 20; // seconds
const REFUSALS = { 401: "The server did not accept that token.", 403: "That token can only read, too." };
const forgetButton = document.getElementById("forget");
let asking = null;

export const token = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

/** Resolves to whether one was given. Requests that fail together share one prompt. */
export function askForToken({ toWrite }) {
  asking ??= prompt(toWrite).finally(() => (asking = null));
  return asking;
}

/** The token in use stays until the server has accepted another. */
async function prompt(toWrite) {
  for (let refusal = !toWrite && token() && REFUSALS[401]; ;) {
    const given = await ask(toWrite, refusal);
    if (!given) return false;
    refusal = await refusalOf(given.text, toWrite);
    if (refusal) continue;
    sessionStorage.removeItem(KEY);
    given.storage.setItem(KEY, given.text);
    forgetButton.hidden = false;
    return true;
  }
}

async function refusalOf(text, toWrite) {
  const request = { method: toWrite ? "POST" : "GET", headers: { Authorization: `Bearer ${text}` }, cache: "no-store" };
  const signal = AbortSignal.timeout(1000 * PATIENCE);
  const response = await fetch("_dashboard/token", { ...request, signal }).catch(() => ({}));
  return response.ok ? null : (REFUSALS[response.status] ?? "The server did not answer. Try again.");
}

async function ask(toWrite, refusal) {
  const field = h("input", {
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "off",
    pattern: "[ -~]+",
  });
  const lasting = h("input", { type: "checkbox" });
  const wanted = toWrite
    ? ["Your token can only read. Changes need the server's ", h("code", "POLYEVO_TOKEN"), "."]
    : [
        "Give its ",
        h("code", "POLYEVO_TOKEN"),
        ", or its ",
        h("code", "POLYEVO_READ_TOKEN"),
        " to look without changing.",
      ];
  const isGiven = await dialog({
    title: toWrite ? "This needs the write token" : "This server needs a token",
    body: [
      h("p", wanted),
      refusal && h("p.notice.bad", { role: "alert" }, refusal),
      h("label.field", "Token", field),
      h("label.check", lasting, "Remember it in this browser"),
    ],
    accept: "Continue",
    decline: toWrite && "Not now",
  });
  return isGiven && { text: field.value.trim(), storage: lasting.checked ? localStorage : sessionStorage };
}

/** The token leaves the address, which can then be shared. Resolves to whether it was taken. */
async function takeFromAddress() {
  const given = here().query.token;
  if (!given) return false;
  remember({ token: null });
  if (token() && (await refusalOf(given, false))) return false; // an old link signs nobody out
  sessionStorage.setItem(KEY, given);
  return true;
}

await takeFromAddress();
// A restarted server's link may be pasted into a tab that is asking for its token.
addEventListener("hashchange", async () => (await takeFromAddress()) && location.reload());
forgetButton.hidden = !token();
forgetButton.onclick = () => {
  for (const storage of [localStorage, sessionStorage]) storage.removeItem(KEY);
  location.reload();
};
