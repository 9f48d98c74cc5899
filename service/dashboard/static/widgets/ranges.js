// What a job found for a range of sizes.

import { orProblem } from "../app/analysis.js";
import { SLOW, get } from "../app/api.js";
import { h, patch } from "../app/dom.js";
import * as format from "../app/format.js";
import { ofJob, toTrial } from "../app/links.js";
import { chart } from "../charts/chart.js";
import { speedFigure } from "../charts/speeds.js";
import { defaultOf } from "../trials/log.js";
import { baseline, baselineTitle, winnersOf } from "../trials/standing.js";
import { card, empty, pill, segments, speedup, swatch } from "./frames.js";
import { table } from "./table.js";

const VIEWS = [
  ["speed", "Speed"],
  ["time", "Time"],
  ["table", "Table"],
];

/** Of a job or a tuned result. */
export const isRange = ({ ranges }) => ranges.length > 0;
export const openNames = (sizes) => Object.keys(sizes).filter((name) => Array.isArray(sizes[name]));

/** Where several trials share a range, none is the best. */
export function winnerPill(job, number) {
  const winners = winnersOf(job);
  return winners.includes(number) && pill("ok", winners.length > 1 ? "serves" : "best");
}

/** Without a `log` of its trials, only a job that has ended has anything to show. */
export function rangeCards(jobNow, log, signal) {
  if (!isRange(jobNow())) return { elements: [], update: () => {} };
  const [configurations, timings, tools] = [h("div.listing"), h("div.listing"), h("div.tools")];
  let work = null; // the sizes' names, and the operations and bytes at each
  let [view, axis] = ["speed", 0];
  let points = [];

  const nameOf = (at) => work?.names?.[at] ?? "size";
  const named = (values) => values.map((value, at) => `${nameOf(at)}=${format.size(value)}`).join(", ");
  const speeds = chart(
    "Speed against size",
    (shown) => {
      const rate = view === "speed" ? rateOf(work, points) : null;
      return speedFigure({ job: jobNow(), points, axis, title: nameOf(axis), rate }, shown);
    },
    signal,
  );

  function choose(newView, newAxis) {
    [view, axis] = [newView, newAxis];
    speeds.resetZoom();
    update();
  }

  async function count() {
    work = {};
    work = await orProblem(get(ofJob(jobNow().id, "/work"), signal, SLOW));
    update();
  }

  function update() {
    const job = jobNow();
    points = pointsOf(job, log).map((point) => ({ ...point, label: named(point.sizes) }));
    if (points.length && !work) count();
    const link = (trial) =>
      h("a.name", { href: toTrial(job.id, trial) }, trial ? `#${trial}` : `#0, the ${baseline(job)}`);
    const served = [
      ["Trial", (each) => [swatch(job.configurations.indexOf(each)), link(each.trial)]],
      ["Serves", ({ boxes }) => boxes.map((box) => h("div.prose", named(box))), "fill"],
    ];
    const timed = [
      ["Sizes", ({ label }) => h("div.prose", label), "fill"],
      ["Trial", ({ trial }) => link(trial)],
      [baselineTitle(job), ({ against }) => format.seconds(against), "number minor"],
      ["Tuned", ({ seconds }) => format.seconds(seconds), "number"],
      ["Speed-up", ({ against, seconds }) => speedup(format.ratio(against, seconds)), "number"],
    ];
    const none = empty("None", "A job's finals share the range out among its trials.");
    patch(configurations, job.configurations.length ? table(served, job.configurations) : none);
    patch(timings, table(timed, points));
    [timings.hidden, speeds.element.hidden] = [view !== "table", view === "table"];
    const axes = (points[0]?.sizes ?? []).map((_, at) => [at, nameOf(at)]);
    patch(
      tools,
      segments("What to show", VIEWS, view, (chosen) => choose(chosen, axis)),
      axes.length > 1 && view !== "table" && segments("Against which size", axes, axis, (at) => choose(view, at)),
    );
    speeds.update();
  }

  const elements = [
    card({ title: "Speed against size", width: 8, tools }, speeds.element, timings),
    card({ title: "Configurations", width: 4 }, configurations),
  ];
  return { elements, update };
}

/** At each size that was timed: the configuration that serves it, or until there is one the fastest trial. */
function pointsOf(job, log) {
  const hasEnded = job.configurations.length > 0;
  const base = hasEnded ? job.default_timings : ((log && defaultOf(log)?.timings) ?? []);
  const defaults = new Map(base.map(([sizes, seconds]) => [String(sizes), seconds]));
  const point = ([sizes, seconds], own) => ({ sizes, seconds, against: defaults.get(String(sizes)), ...own });
  if (hasEnded) {
    return job.best_timings.map((timing) => {
      const holds = (box) => box.every(([least, greatest], at) => least <= timing[0][at] && timing[0][at] <= greatest);
      const configuration = job.configurations.findIndex(({ boxes }) => boxes.some(holds));
      return point(timing, { configuration, trial: job.configurations[configuration].trial });
    });
  }
  const fastest = new Map();
  for (const { number, timings } of log?.timed ?? []) {
    for (const timing of timings) {
      const key = String(timing[0]);
      if (!(fastest.get(key)?.seconds <= timing[1])) fastest.set(key, point(timing, { trial: number }));
    }
  }
  return [...fastest.values()];
}

/** Operations in a second, or bytes for a program that only moves them. Null while neither is counted. */
function rateOf(work, points) {
  const counts = new Map(work?.points?.map((each) => [String(each.sizes), each]));
  const rates = Object.entries({ operations: format.operations, bytes: format.bandwidth }).map(([kind, text]) => ({
    amount: ({ sizes }) => counts.get(String(sizes))?.[kind],
    text,
  }));
  return rates.find(({ amount }) => points.every(amount)) ?? null;
}
