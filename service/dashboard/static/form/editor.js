// A plain text area, over a coloured copy of its text that also has the line numbers and the faults.

import { h, patch } from "../app/dom.js";
import { coloured, lineText } from "../widgets/code.js";

export function editor(onEdit) {
  const off = { spellcheck: "false", autocapitalize: "off", autocomplete: "off", wrap: "off" };
  const area = h("textarea", { "aria-label": "Program", "aria-describedby": "verdict", ...off });
  const copy = h("code");
  const element = h("div.editor", h("div.sheet", h("pre.code", { "aria-hidden": true }, copy), area));
  let colours = new Map(); // by a line's text, so that typing changes the colours of only its own line
  let marks = new Map();
  let fault = null;

  function show() {
    const rows = area.value.split("\n").map((text, at) => {
      const isAtFault = fault?.line === at + 1;
      const caret =
        isAtFault && h("span.caret", h("span", [...text].slice(0, fault.column - 1).join("")), h("mark", " "));
      const remark = isAtFault && h("span.remark", fault.detail);
      return h(
        "span.line",
        { "data-line": at + 1, "data-mark": isAtFault ? "error" : marks.get(at + 1) },
        caret,
        coloured(colours.get(text) ?? [["", text]]),
        remark,
        "\n",
      );
    });
    patch(copy, rows);
    area.ariaInvalid = String(Boolean(fault));
  }

  area.oninput = () => {
    [fault, marks] = [null, new Map()];
    show();
    onEdit();
  };
  // Tab is left to move the focus, so a new line takes its indentation from the one above.
  area.onkeydown = (event) => {
    if (event.key !== "Enter" || event.ctrlKey || event.metaKey || event.isComposing) return;
    const line = area.value.slice(0, area.selectionStart).split("\n").at(-1);
    const indentation = line.match(/^[ \t]*/)[0] + (line.trimEnd().endsWith("{") ? "    " : "");
    if (document.execCommand("insertText", false, `\n${indentation}`)) event.preventDefault(); // only this can be undone
  };

  return {
    element,
    text: () => area.value,
    setText(text) {
      [area.value, fault, marks] = [text, null, new Map()];
      show();
    },
    /** As an edit, which can be undone. */
    replace(text) {
      area.focus();
      area.select();
      document.execCommand("insertText", false, text);
    },
    colour(lines) {
      colours = new Map(lines.map((pieces) => [lineText(pieces), pieces]));
      show();
    },
    mark(newMarks, newFault) {
      [marks, fault] = [newMarks, newFault];
      show();
    },
    goTo(line, column) {
      const lines = area.value.split("\n");
      const at = [...lines.slice(0, line - 1), [...(lines[line - 1] ?? "")].slice(0, column - 1).join("")].join(
        "\n",
      ).length;
      area.focus();
      area.setSelectionRange(at, at);
    },
  };
}
