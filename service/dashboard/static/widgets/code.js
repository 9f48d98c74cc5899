// Highlighted text. The server sends lines of [class, text] pieces.

import { h } from "../app/dom.js";

const BLOCK = 200; // lines that are laid out together, and only while they are in view

export const lineText = (pieces) => pieces.map(([, text]) => text).join("");
export const plainText = (lines) => `${lines.map(lineText).join("\n")}\n`;
export const coloured = (pieces) => pieces.map(([kind, text]) => (kind ? h(`span.${kind}`, text) : text));

/** `marks` maps a line's number to a severity. Without `first`, the number of the first line, none are shown. */
export function code(label, lines, { first, marks = new Map() } = {}) {
  const rows = lines.map((pieces, at) =>
    h("span.line", { "data-line": first && first + at, "data-mark": marks.get(first + at) }, coloured(pieces), "\n"),
  );
  const blocks = [];
  for (let at = 0; at < rows.length; at += BLOCK)
    blocks.push(h(at ? "span.block.later" : "span.block", rows.slice(at, at + BLOCK)));
  return h("pre.code", { tabindex: 0, role: "group", "aria-label": label }, h("code", blocks));
}
