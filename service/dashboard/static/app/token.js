// The token: asked for when the server wants one, or taken from the link that it printed, and kept in this browser.

import { h } from "./dom.js";
import { here, remember } from "./links.js";
import { dialog } from "../widgets/dialog.js";

const KEY = "polyevo.token";
const forgetButton = document.getElementById("forget");
let asking = null;

export const token = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

/** Resolves to whether one was given. Requests that fail together share one prompt. */
export function askForToken({ toWrite }) {
  asking ??= prompt(toWrite).finally(() => (asking = null));
  return asking;
}

async function prompt(toWrite) {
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
      !toWrite && token() && h("p.notice.bad", { role: "alert" }, "The server did not accept that token."),
      h("label.field", "Token", field),
      h("label.check", lasting, "Remember it in this browser"),
    ],
    accept: "Continue",
    decline: toWrite && "Not now",
  });
  if (isGiven) {
    forget();
    (lasting.checked ? localStorage : sessionStorage).setItem(KEY, field.value.trim());
    forgetButton.hidden = false;
  }
  return isGiven;
}

/** The token leaves the address, which can then be shared. Returns whether there was one. */
function takeFromAddress() {
  const given = here().query.token;
  if (!given) return false;
  sessionStorage.setItem(KEY, given);
  remember({ token: null });
  return true;
}

function forget() {
  for (const storage of [localStorage, sessionStorage]) storage.removeItem(KEY);
}

takeFromAddress();
// A restarted server's link may be pasted into a tab that is asking for its token.
addEventListener("hashchange", () => takeFromAddress() && location.reload());
forgetButton.hidden = !token();
forgetButton.onclick = () => {
  forget();
  location.reload();
};
