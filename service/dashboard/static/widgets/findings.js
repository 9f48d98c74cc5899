// The advisor's report.

import { h } from "../app/dom.js";
import { pill } from "./frames.js";

/** The lines that have warnings, for `code` and the editor. */
export function marksOf(findings) {
  return new Map(findings.filter(({ severity }) => severity === "warning").map(({ line }) => [line, "warning"]));
}

/** With `goTo(line, column)`, each finding's line is a button. */
export function findingList(findings, goTo) {
  const isClean = findings.every(({ severity }) => severity !== "warning");
  const items = findings.map(({ severity, code, line, column, message, value, advice }) => {
    const place = goTo
      ? h("button.link", { type: "button", onclick: () => goTo(line, column) }, `line ${line}`)
      : h("span", `line ${line}`);
    return h(
      "li",
      h("div.about", pill(severity), h("code", code), value && h("span.shapes", { title: value }, value), place),
      h("p", prose(message.replace(/^[a-z]+\b/, (word) => word[0].toUpperCase() + word.slice(1)))),
      advice && h("p.advice", prose(advice)),
    );
  });
  return [isClean && h("p.notice.good", "No warnings."), h("ul.findings", items)];
}

/** Messages quote the program in backticks, and indent the statements that they offer. */
export function prose(text) {
  return text.split(/((?:^ {2,}.*(?:\n|$))+)/m).map((part, at) => {
    if (at % 2) return h("code.offer", part.trimEnd().replace(new RegExp(`^${part.match(/^ +/)[0]}`, "gm"), ""));
    return part.split(/`([^`\n]+)`/).map((piece, at) => (at % 2 ? h("code", piece) : piece));
  });
}
