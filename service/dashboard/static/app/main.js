// Shows the page that the address names.
// A page is a function of its root, its arguments and a signal that ends all its work. It resolves once it has content.

import { Problem } from "./api.js";
import { h } from "./dom.js";
import { showKeys } from "./keys.js";
import { here } from "./links.js";
import { showJob } from "../pages/job.js";
import { showKernel } from "../pages/kernel.js";
import { showModel } from "../pages/model.js";
import { showOverview } from "../pages/overview.js";
import { showSubmit } from "../pages/submit.js";
import { showTrial } from "../pages/trial.js";
import { empty, setTitle } from "../widgets/frames.js";

const PAGES = [
  [/^\/$/, showOverview],
  [/^\/submit$/, showSubmit],
  [/^\/kernels\/(?<id>[\w-]+)$/, showKernel],
  [/^\/models\/(?<id>[\w-]+)$/, showModel],
  [/^\/jobs\/(?<id>[\w-]+)$/, showJob],
  [/^\/jobs\/(?<id>[\w-]+)\/trials\/(?<number>\d{1,9})$/, showTrial],
];

const main = document.querySelector("main");
const scrolls = new Map(); // by step of the history
let visit = null;

async function route() {
  if (visit) scrolls.set(visit.step, scrollY);
  visit?.abort();
  if (!history.state) history.replaceState({ step: Math.random() }, "");
  const { signal, step } = (visit = Object.assign(new AbortController(), history.state));
  const { path, query } = here();
  for (const link of document.querySelectorAll(".top nav a"))
    link.ariaCurrent = link.hash === `#${path}` ? "page" : null;
  const root = h("div.page", h("p.loading", "Loading…"));
  main.replaceChildren(root);
  try {
    const [pattern, show] = PAGES.find(([pattern]) => pattern.test(path)) ?? [];
    if (!show) throw new Problem({ status: 404, detail: "The dashboard has no page at this address." });
    await show(root, { ...path.match(pattern).groups, query }, signal);
    if (!signal.aborted) scrollTo(0, scrolls.get(step) ?? 0);
  } catch (error) {
    if (!signal.aborted) showFault(error);
  }
}

function showFault(error) {
  visit.abort();
  if (!(error instanceof Problem)) console.error(error);
  const title = error.status === 404 ? "Not found" : "This page cannot be shown";
  const actions = [
    h("a.button.primary", { href: "#/" }, "Go to the overview"),
    h("button", { onclick: route }, "Try again"),
  ];
  setTitle(title);
  main.replaceChildren(h("div.page", h("section.card", empty(title, error.message, actions))));
}

history.scrollRestoration = "manual";
addEventListener("hashchange", () => {
  main.focus({ preventScroll: true });
  route();
});
addEventListener("pagefault", (event) => showFault(event.detail));
addEventListener("unhandledrejection", (event) => {
  if (event.reason?.name === "AbortError")
    event.preventDefault(); // a page was left while it waited
  else if (event.reason instanceof Problem) showFault(event.reason);
});
document.getElementById("skip").onclick = () => main.focus();
document.getElementById("theme").onclick = () => dispatchEvent(new Event("themeswitch"));
document.getElementById("help").onclick = showKeys;
route();
