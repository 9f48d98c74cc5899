// A job's trials. They never change, so only new ones are fetched, also after a visit to another page.

import { get } from "../app/api.js";

export const AS_WRITTEN = "as_written";

const PAGE = 1000;
let kept = {};

export function trialLog(jobId) {
  if (kept.jobId !== jobId) kept = { jobId, all: [], timed: [], failed: [], records: [], variants: [], seen: 0 };
  return kept;
}

/** Catch up with a job that has had `count` trials; pruning may have left fewer. Resolves to whether any were new. */
export async function catchUp(log, count, signal, onPage = () => {}) {
  const before = log.all.length;
  while (log.seen < count) {
    const page = await get(`jobs/${log.jobId}/trials?after=${log.seen - 1}&limit=${PAGE}`, signal);
    for (const trial of page.items) add(log, trial);
    if (!page.next) log.seen = Math.max(log.seen, count);
    onPage(log);
  }
  return log.all.length > before;
}

function add(log, trial) {
  log.all.push(trial);
  log.seen = trial.number + 1;
  if (!log.variants.includes(variantOf(trial))) log.variants.push(variantOf(trial));
  if (trial.status !== "ok") log.failed.push(trial);
  else if (trial.seconds) {
    log.timed.push(trial);
    if (trial.seconds < (log.records.at(-1)?.seconds ?? Infinity)) log.records.push(trial);
  }
}

/** A workload that has only its written program has no such gene. */
export const variantOf = (trial) => trial.options.variant ?? AS_WRITTEN;

/** Trial 0 has the default options, but for the job's pins. */
export const defaultOf = (log) => (log.all[0]?.number === 0 ? log.all[0] : null);

/** What a trial's options are compared with. Each variant has genes of its own, so it is the first of its variant. */
export const firstLike = (log, trial) => log.all.find((each) => variantOf(each) === variantOf(trial));

/** Each of a trial's genes, as [name, before, after]. */
export const genesBeside = (trial, first) =>
  Object.entries(trial.options).map(([name, value]) => [name, first.options[name], value]);

export const isChanged = ([, before, after]) => before !== after;
