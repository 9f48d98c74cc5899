// A job's trials as a table.

import { h, patch } from "../app/dom.js";
import * as format from "../app/format.js";
import { pageOf, pageText, remember, toTrial } from "../app/links.js";
import { defaultOf, firstLike, genesBeside, isChanged, variantOf } from "../trials/log.js";
import { baseline, hadFinals, trialStanding, winnersOf } from "../trials/standing.js";
import { card, empty, pill, segments, speedup, swatch } from "./frames.js";
import { winnerPill } from "./ranges.js";
import { lastPage, pager, table } from "./table.js";

const PAGE_SIZE = 12;
const VIEWS = [
  ["fastest", "Fastest", fastest],
  ["newest", "Newest", (log) => log.all.toReversed()],
  ["failed", "Failed", (log) => log.failed],
];

/** The winners come first, whatever their first times were. */
function fastest(log, job) {
  const winners = new Set(winnersOf(job));
  return log.timed.toSorted((a, b) => winners.has(b.number) - winners.has(a.number) || a.seconds - b.seconds);
}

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
    const trials = list(log, jobNow());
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
      rows.length ? table(columns(jobNow(), log), rows) : none(),
      pager(page, PAGE_SIZE, trials.length, (to) => open(name, to)),
    );
  }

  return { element: card({ title: "Trials", tools }, body), update };
}

function columns(job, log) {
  const base = defaultOf(log);
  function differences(trial) {
    const first = firstLike(log, trial);
    if (first === trial) return trial.number ? "the first of its variant" : `the ${baseline(job)}`;
    const changed = genesBeside(trial, first).filter(isChanged);
    return (first.number ? `from #${first.number}: ` : "") + changed.map(([name, , to]) => `${name}=${to}`).join("  ");
  }
  function details(trial) {
    const text = trial.status === "ok" ? differences(trial) : trial.message.slice(0, 400);
    return h("span.shapes", { title: text }, text);
  }
  const name = ({ number }) => [h("a.name", { href: toTrial(job.id, number) }, `#${number}`), winnerPill(job, number)];
  const variant = (trial) => [swatch(log.variants.indexOf(variantOf(trial))), h("code", variantOf(trial))];
  const time = (trial) => format.seconds(trialStanding(job, trial, base).seconds);
  const gain = (trial) => {
    const { speedup: ratio, meaning, how } = trialStanding(job, trial, base);
    return speedup(ratio, meaning, hadFinals(job) && how);
  };
  return [
    ["Trial", name],
    ["Generation", (trial) => trial.generation, "number minor"],
    log.variants.length > 1 && ["Variant", variant, "minor"],
    ["Time", (trial) => (trial.status === "ok" ? time(trial) : pill(trial.status)), "number"],
    ["Speed-up", gain, "number"],
    [`Changes from the ${baseline(job)}, or why it failed`, details, "fill minor"],
  ];
}
