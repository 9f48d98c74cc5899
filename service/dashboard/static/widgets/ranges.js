// What a job found for a range of sizes.

import { analysisOf } from "../app/analysis.js";
import { h, patch } from "../app/dom.js";
import * as format from "../app/format.js";
import { toTrial } from "../app/links.js";
import { card, empty, pill, speedup } from "./frames.js";
import { table } from "./table.js";

/** Of a job or a tuned result. */
export const isRange = ({ ranges }) => ranges.length > 0;
export const openNames = (sizes) => Object.keys(sizes).filter((name) => Array.isArray(sizes[name]));

/** Where several trials share a range, none is the best. */
export function winnerPill({ configurations, best_trial: best }, number) {
  if (configurations.length > 1) return configurations.some(({ trial }) => trial === number) && pill("ok", "serves");
  return number === best && pill("ok", "best");
}

export function rangeCards(jobNow, signal) {
  const [configurations, timings] = [h("div.listing"), h("div.listing")];
  let names = [];

  const named = (values) => values.map((value, at) => `${names[at] ?? "size"}=${format.size(value)}`).join(", ");

  function update() {
    const job = jobNow();
    if (!job.configurations.length) {
      for (const part of [configurations, timings]) patch(part, empty("None", "Only a job's finals give these."));
      return;
    }
    const link = ({ trial }) => h("a.name", { href: toTrial(job.id, trial) }, trial ? `#${trial}` : "#0, the default");
    const holds = (sizes) => (box) => box.every(([least, greatest], at) => least <= sizes[at] && sizes[at] <= greatest);
    const defaults = new Map(job.default_timings.map(([sizes, seconds]) => [String(sizes), seconds]));
    const defaultAt = (sizes) => defaults.get(String(sizes));
    const served = ["Serves", ({ boxes }) => boxes.map((box) => h("div", named(box))), "fill"];
    const columns = [
      ["Sizes", ([sizes]) => named(sizes), "fill"],
      ["Trial", ([sizes]) => link(job.configurations.find(({ boxes }) => boxes.some(holds(sizes))))],
      ["Default", ([sizes]) => format.seconds(defaultAt(sizes)), "number minor"],
      ["Tuned", ([, seconds]) => format.seconds(seconds), "number"],
      ["Speed-up", ([sizes, seconds]) => speedup(format.ratio(defaultAt(sizes), seconds)), "number"],
    ];
    patch(configurations, table([["Trial", link], served], job.configurations));
    patch(timings, table(columns, job.best_timings));
  }

  if (!isRange(jobNow())) return { elements: [], update: () => {} };
  analysisOf(jobNow().id, signal).then(({ sizes, constants }) => {
    names = openNames({ ...sizes, ...constants });
    update();
  });
  const elements = [
    card({ title: "Configurations", width: 4 }, configurations),
    card({ title: "Times at each size", width: 8 }, timings),
  ];
  return { elements, update };
}
