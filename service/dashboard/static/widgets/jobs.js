// A job's progress, and jobs as rows.

import { now } from "../app/connection.js";
import { h } from "../app/dom.js";
import * as format from "../app/format.js";
import { toJob } from "../app/links.js";
import { hadFinals, isPinned, jobStanding } from "../trials/standing.js";
import { pill, speedup, when } from "./frames.js";
import { table } from "./table.js";

const LEAST_TRIALS = 4; // to tell their pace
const NEARLY_ALL = 0.99;

export const isOpen = (job) => job.state === "queued" || job.state === "running";

export function statePill({ state, phase, stop, waiting_for: awaited }) {
  if (phase === "blocked" || stop === "blocked") return pill("warning", stop ? "gave up" : "blocked");
  return pill(state === "running" && awaited ? "waiting" : state);
}

/** The share of the budget that is spent, and the seconds left where they can be told. */
export function progress(job) {
  const { seconds, trials } = job.budget;
  const spent = job.spent_seconds + (job.counted ? Math.max(now() - job.counted, 0) : 0);
  const byClock = seconds ? seconds - spent : Infinity;
  const byPace =
    trials && job.trials >= LEAST_TRIALS ? ((trials - job.trials) * job.spent_seconds) / job.trials : Infinity;
  const left = Math.max(Math.min(byClock, byPace), 0);
  const share = job.phase === "finals" ? 1 : Math.max(seconds ? spent / seconds : 0, trials ? job.trials / trials : 0);
  return { share: Math.min(share, NEARLY_ALL), left: Number.isFinite(left) ? left : null };
}

export function activity(job) {
  if (job.waiting_for) return `Waiting for ${job.waiting_for}`;
  if (job.phase === "finals") return "Timing the finalists side by side";
  return job.trials ? `Generation ${job.generation}` : "Building the first candidates";
}

export function timeLeft(job) {
  const { left } = progress(job);
  if (job.phase === "finals") return "the finals";
  if (left === 0) return "last trials";
  return left === null ? format.plural(job.budget.trials - job.trials, "trial") : format.span(Math.ceil(left));
}

export function progressBar(job) {
  const { share } = progress(job);
  const aria = { role: "progressbar", "aria-label": "Budget spent", "aria-valuenow": Math.round(100 * share) };
  return h("div.progress", aria, h("div", { style: { width: `${100 * share}%` } }));
}

const NAME = ["Job", (job) => h("a.name", { href: toJob(job.id, { names: null }) }, job.name)];
const SHAPES = ["Shapes", (job) => h("span.shapes", { title: format.shapes(job) }, format.shapes(job)), "fill minor"];
const TRIALS = ["Trials", (job) => format.count(job.trials), "number minor"];
const BEST = ["Best", (job) => format.seconds(job.best_seconds), "number minor"];
const SPEEDUP = ["Speed-up", speedupCell, "number"];

function speedupCell(job) {
  const { speedup: ratio, meaning } = jobStanding(job);
  const remarks = [isPinned(job) && "pinned", !hadFinals(job) && (isOpen(job) ? "so far" : "no finals")];
  return speedup(ratio, meaning, remarks.filter(Boolean).join(", "));
}

export function openJobTable(jobs) {
  const bar = (job) => h("div.meter", progressBar(job), h("span.dim.prose", activity(job)));
  const name = (job) => h("div.stack", NAME[1](job), SHAPES[1](job));
  const columns = [["Job", name], ["State", statePill, "minor"], ["Progress", bar, "fill"], TRIALS, BEST];
  return table([...columns, [...SPEEDUP.slice(0, 2), "number minor"], ["Left", timeLeft, "number"]], jobs);
}

export function jobTable(jobs) {
  const ended = ["Ended", (job) => (job.finished ? when(job.finished) : "not yet"), "number dim minor"];
  return table([NAME, SHAPES, ["State", statePill], TRIALS, BEST, SPEEDUP, ended], jobs);
}
