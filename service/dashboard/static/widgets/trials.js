// A job's trials as a table.

import { h, patch } from "../app/dom.js";
import * as format from "../app/format.js";
import { pageOf, pageText, remember, toTrial } from "../app/links.js";
import { changes, defaultOf } from "../trials/log.js";
import { card, empty, pill, segments, speedup } from "./frames.js";
import { winnerPill } from "./ranges.js";
import { lastPage, pager, table } from "./table.js";

const PAGE_SIZE = 12;
const VIEWS = [
  ["fastest", "Fastest", (log) => log.timed.toSorted((a, b) => a.seconds - b.seconds)],
  ["newest", "Newest", (log) => log.all.toReversed()],
  ["failed", "Failed", (log) => log.failed],
];

export function trialCard(jobNow, log, query) {
  const [tools, body] = [h("div"), h("div.listing")];
  let view = VIEWS.find(([name]) => name === query.trials) ?? VIEWS[0];
  let page = pageOf(query.page);

  function open(name, number) {
    [view, page] = [VIEWS.find(([each]) => each === name), number];
    remember({ trials: view === VIEWS[0] ? null : name, page: pageText(page) });
    update();
  }

  function update() {
    const [name, , list] = view;
    const trials = list(log);
    page = Math.min(page, lastPage(trials.length, PAGE_SIZE));
    const rows = trials.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
    const none = () =>
      empty(name === "failed" ? "No trial has failed" : "No trials here yet", "Each is listed as it ends.");
    patch(
      tools,
      segments("Which trials", VIEWS, name, (chosen) => open(chosen, 0)),
    );
    patch(
      body,
      rows.length ? table(columns(jobNow(), defaultOf(log)), rows) : none(),
      pager(page, PAGE_SIZE, trials.length, (to) => open(name, to)),
    );
  }

  return { element: card({ title: "Trials", tools }, body), update };
}

function columns(job, base) {
  function details({ number, status, message, options }) {
    const differences = () => changes(options, base?.options ?? {}).map(([name, , value]) => `${name}=${value}`);
    const text = status !== "ok" ? message.slice(0, 400) : number ? differences().join("  ") : "the default";
    return h("span.shapes", { title: text }, text);
  }
  const name = ({ number }) => [
    h("a.name", { href: toTrial(job.id, number) }, `#${number}`),
    winnerPill(job, number),
  ];
  return [
    ["Trial", name],
    ["Generation", (trial) => trial.generation, "number minor"],
    ["Time", (trial) => (trial.status === "ok" ? format.seconds(trial.seconds) : pill(trial.status)), "number"],
    ["Speed-up", (trial) => speedup(format.ratio(base?.seconds, trial.seconds)), "number"],
    ["Changes from the default, or why it failed", details, "fill minor"],
  ];
}
