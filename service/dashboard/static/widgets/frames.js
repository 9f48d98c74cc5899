// What every page is made of: a heading, figures, cards and their empty states.

import { now } from "../app/connection.js";
import { h } from "../app/dom.js";
import * as format from "../app/format.js";
import { seriesName } from "../charts/marks.js";

export function setTitle(...parts) {
  document.title = [...parts.filter(Boolean), "polyevo"].join(" · ");
}

/** `trail` lists the pages above this one, as [text, address]. */
export function heading({ trail = [], title, badges, facts = [], actions }) {
  const crumbs = trail.map(([text, href], at) =>
    h("a", { href, "aria-keyshortcuts": at === trail.length - 1 && "u" }, text),
  );
  return h(
    "div.heading",
    h(
      "div",
      trail.length > 0 && h("nav.trail", { "aria-label": "Breadcrumb" }, crumbs),
      h("div.title", h("h1", title), badges),
      h(
        "p.facts",
        facts.filter(Boolean).map((fact) => h("span", fact)),
      ),
    ),
    h("div.actions", actions),
  );
}

export function figure(label, value, note, kind = "plain") {
  return h(
    `div.figure.${kind}`,
    { "data-figure": label },
    h("span.label", label),
    h("strong", value),
    h("span.note", note),
  );
}

/** `width` is in twelfths of the page. */
export function card({ title, width = 12, tools, note }, ...body) {
  const header = h("header", h("h2", title), tools && h("div.tools", tools));
  return h(`section.card.span${width}`, { "aria-label": title }, header, body, note);
}

export function empty(title, text, actions) {
  return h("div.empty", h("strong", title), h("p", text), actions && h("div.actions", actions));
}

export const pill = (state, text = state) => h("span.pill", { "data-state": state }, text);

/** The colour that the charts give to this variant or configuration. */
export const swatch = (at) => h("span.swatch", { style: { background: `var(--${seriesName(at)})` } });

export const shareBar = (share) => h("span.bar", h("span", { style: { width: `${100 * share}%` } }));

export function when(instant) {
  return h("time", { title: new Date(1000 * instant).toLocaleString() }, format.ago(now() - instant));
}

export const isGain = (ratio) => ratio >= 1.005;

/** `meaning` says what it was measured against, and `remark` stands beside it. */
export function speedup(ratio, meaning, remark) {
  const value = h(isGain(ratio) ? "span.gain" : "span.dim", { title: ratio && meaning }, format.times(ratio));
  return [ratio && remark && h("span.aside", remark), value];
}

/** From a standing of `trials/standing.js`. */
export function speedupFigure({ speedup, meaning }) {
  return figure("Speed-up", format.times(speedup), speedup && meaning, isGain(speedup) ? "gain" : "plain");
}

/** Buttons of which one is pressed. `choices` lists [value, text]. */
export function segments(label, choices, chosen, choose) {
  const buttons = choices.map(([value, text]) =>
    h("button", { type: "button", "aria-pressed": String(value === chosen), onclick: () => choose(value) }, text),
  );
  return h("div.segments", { role: "group", "aria-label": label }, buttons);
}

export function select(label, choices, chosen, choose) {
  const options = choices.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("select", { "aria-label": label, onchange: (event) => choose(event.target.value) }, options);
}
