// Shortcuts. A control takes one by naming it in `aria-keyshortcuts`, so only what is on the page has one.

import { h } from "./dom.js";
import { dialog } from "../widgets/dialog.js";

const LISTED = [
  ["o", "Overview"],
  ["n", "Submit a new kernel"],
  ["/", "Search the kernels, on the overview"],
  ["b", "The best trial, from a job or a trial"],
  ["[ ]", "The previous and the next trial"],
  ["u", "Up: from a trial to its job, from a job to its kernel"],
  ["Ctrl Enter", "Tune, on the Submit page"],
  ["t", "Light or dark"],
  ["?", "This list"],
];

export function showKeys() {
  const rows = LISTED.map(([keys, what]) => [
    h(
      "dt",
      keys.split(" ").map((key) => h("kbd", key)),
    ),
    h("dd", what),
  ]);
  dialog({ title: "Keyboard", body: h("dl.keys", rows), accept: "Close" });
}

addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("input, textarea, select") || document.querySelector("dialog[open]");
  const isChord = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (isTyping || isChord) return;
  const control = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (!control) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  else control.click();
});
