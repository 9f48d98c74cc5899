import { h } from "../app/dom.js";

/** Resolves to whether the user accepted. */
export function dialog({ title, body, accept, decline, isDangerous = false }) {
  const buttons = [
    decline && h("button", { type: "button", onclick: () => element.close() }, decline),
    h(isDangerous ? "button.danger" : "button.primary", { value: "accept" }, accept),
  ];
  const form = h("form", { method: "dialog" }, h("h2", title), body, h("div.actions", buttons));
  const element = h("dialog", { "aria-label": title }, form);
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) => {
    element.onclose = () => {
      element.remove();
      resolve(element.returnValue === "accept");
    };
  });
}
