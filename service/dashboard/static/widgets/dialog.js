import { h } from "../app/dom.js";

/** Resolves to whether the user accepted. It is declined once its page is left, or `signal` is aborted. */
export function dialog({ title, body, accept, decline, isDangerous = false, signal }) {
  const close = () => element.close();
  const buttons = [
    decline && h("button", { type: "button", onclick: close }, decline),
    h(isDangerous ? "button.danger" : "button.primary", { value: "accept" }, accept),
  ];
  const form = h("form", { method: "dialog" }, h("h2", title), body, h("div.actions", buttons));
  const element = h("dialog", { "aria-label": title }, form);
  const open = new AbortController();
  addEventListener("hashchange", close, { signal: open.signal });
  signal?.addEventListener("abort", close, { signal: open.signal });
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) => {
    element.onclose = () => {
      open.abort();
      element.remove();
      resolve(element.returnValue === "accept");
    };
  });
}
