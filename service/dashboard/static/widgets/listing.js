import { watcher } from "../app/api.js";
import { h, patch } from "../app/dom.js";
import { pageOf, pageText, remember, withQuery } from "../app/links.js";
import { lastPage, pager } from "./table.js";

/**
 * A list that the server pages. Its page is in the address, under `key`.
 * `filters()` gives the route's parameters, and `render(items)` the content.
 */
export function listing({ path, key, size, query, filters = () => ({}), render }, signal) {
  const element = h("div.listing");
  const read = watcher(signal);
  let page = pageOf(query[key]);
  let latest = 0;
  let shown = null;

  async function refresh() {
    const turn = ++latest;
    const answer = await read(withQuery(path, { ...filters(), offset: page * size, limit: size }));
    if (turn !== latest) return; // typing has overtaken it
    if (page > lastPage(answer.total, size)) return open(lastPage(answer.total, size));
    shown = answer;
    redraw();
  }

  function redraw() {
    if (shown) patch(element, render(shown.items), pager(page, size, shown.total, open));
  }

  function open(number) {
    page = number;
    remember({ [key]: pageText(page) });
    return refresh();
  }

  return { element, refresh, redraw, open, items: () => shown.items };
}
