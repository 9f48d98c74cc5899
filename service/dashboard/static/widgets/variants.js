// The algorithms that a job has tried, and the winning program beside the submitted one.

import { orProblem } from "../app/analysis.js";
import { Problem, SLOW, get } from "../app/api.js";
import { h, patch } from "../app/dom.js";
import * as format from "../app/format.js";
import { ofJob } from "../app/links.js";
import { variantOf } from "../trials/log.js";
import { winnersOf } from "../trials/standing.js";
import { groupBy } from "../trials/statistics.js";
import { code } from "./code.js";
import { card, empty, swatch } from "./frames.js";

/** The program of a trial, as {name, written, rewritten}; or a Problem. */
export function programOf(jobId, number, signal) {
  return orProblem(get(ofJob(jobId, `/trials/${number}/variant`), signal, SLOW));
}

/** What the charts' colours mean. */
export function variantKey(log) {
  if (log.variants.length < 2) return null;
  const tried = groupBy(log.all, variantOf);
  const items = log.variants.map((name, at) =>
    h("li", swatch(at), h("code", name), h("span.dim", format.plural(tried.get(name).length, "trial"))),
  );
  return h("ul.key", { "aria-label": "Variants" }, items);
}

/** The submitted text, and beside it those of the programs that were rewritten. `whose` names their trials. */
export function sideBySide(programs, whose) {
  const fault = programs.find((each) => each instanceof Problem);
  if (fault) return empty("It cannot be shown", fault.detail);
  const side = (title, name, lines) =>
    h("div", h("h3", title, name && [": ", h("code", name)]), code(title, lines, { first: 1 }));
  const rewritten = programs.filter((each) => each.rewritten).map((each) => side(whose, each.name, each.rewritten));
  return [
    h("div.sides", side("Submitted", null, programs[0].written), rewritten),
    !rewritten.length && h("p.note", `${whose} runs it as it is written.`),
  ];
}

export function programCard(jobNow, log, signal) {
  const body = h("div", h("p.loading", "Reading…"));
  let shown = null;

  async function update() {
    const job = jobNow();
    const winners = winnersOf(job);
    const trials = winners.length ? log.all.filter(({ number }) => winners.includes(number)) : log.all.slice(0, 1);
    const distinct = groupBy(trials, variantOf);
    const whose = !winners.length ? `Trial ${trials[0]?.number}` : job.finished ? "The winner" : "The best so far";
    const wanted = JSON.stringify([whose, ...distinct.keys()]);
    if (!trials.length || wanted === shown) return;
    shown = wanted;
    const programs = await Promise.all([...distinct.values()].map(([{ number }]) => programOf(job.id, number, signal)));
    if (wanted === shown) patch(body, sideBySide(programs, whose));
  }

  return { element: card({ title: "Program" }, body), update };
}
