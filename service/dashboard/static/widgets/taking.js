// Taking things away: the clipboard and downloads.

import { h } from "../app/dom.js";

const TOAST_SECONDS = 4;
let toastTimer;

export function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), 1000 * TOAST_SECONDS);
}

/** `text` is a function, so that it is read at the click. */
export function copyButton(label, text) {
  const onclick = async () => toast((await copy(text())) ? "Copied" : "The browser did not allow copying.");
  return h("button", { type: "button", onclick }, label);
}

export const linkButton = () => copyButton("Copy link", () => location.href);

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that another machine serves over plain HTTP has only the old way.
    const focused = document.activeElement;
    const field = document.body.appendChild(h("textarea.unseen", text));
    field.select();
    const isCopied = document.execCommand("copy");
    field.remove();
    focused.focus();
    return isCopied;
  }
}

export function download(name, text, type = "text/plain") {
  const href = URL.createObjectURL(new Blob([text], { type }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
