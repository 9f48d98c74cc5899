import { h } from "../app/dom.js";
import * as format from "../app/format.js";

/**
 * `columns` lists [title, cell of a row, classes]: "number" aligns right, "minor" goes in a narrow window, and "fill"
 * takes the spare width. A click anywhere in a row follows its first link. A column that is false is left out.
 */
export function table(listed, rows, isChosen = () => false) {
  const columns = listed.filter(Boolean);
  const head = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const body = rows.map((row) => {
    const cells = columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row)));
    return h("tr", { onclick: follow, "aria-current": isChosen(row) }, cells);
  });
  return h("div.scroller", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

function follow(event) {
  if (!event.target.closest("a, button") && getSelection().isCollapsed) event.currentTarget.querySelector("a")?.click();
}

export const lastPage = (total, size) => Math.max(Math.ceil(total / size) - 1, 0);

export function pager(page, size, total, turn) {
  if (total <= size && !page) return null;
  const shown = `${format.count(page * size + 1)}–${format.count(Math.min((page + 1) * size, total))}`;
  // A disabled button would drop the keyboard's focus at the end of the list.
  const button = (text, to) => {
    const exists = to >= 0 && to <= lastPage(total, size);
    return h("button", { "aria-disabled": !exists, onclick: () => exists && turn(to) }, text);
  };
  return h(
    "div.pager",
    h("span", `${shown} of ${format.count(total)}`),
    button("Previous", page - 1),
    button("Next", page + 1),
  );
}
