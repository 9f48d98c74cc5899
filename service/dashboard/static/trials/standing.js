// Speed-ups, and what they were measured against. Every page takes them from here, so each is one figure everywhere.

import * as format from "../app/format.js";

export const isPinned = (job) => Object.keys(job.pin).length > 0;
export const wasPinned = (result) => result.speedup?.against === "pinned default";
export const hadFinals = (job) => job.speedup?.timed_in === "finals";

/** What trial 0 is: the default options, but for the job's pins. */
export const baseline = (job) => baselineOf(isPinned(job));
const baselineOf = (hasPins) => (hasPins ? "pinned default" : "default");
export const baselineTitle = (job) => format.capital(baseline(job));

/** The numbers of the trials whose times are the job's. */
export const winnersOf = ({ configurations, best_trial: best }) =>
  configurations.length ? configurations.map(({ trial }) => trial) : best === null ? [] : [best];

const [FIRST, FINALS] = ["by first times", "in the finals"];
const howOf = (job) => (hadFinals(job) ? FINALS : FIRST);
const meaning = (base, how) => `over the ${base}, ${how}`;

function standing(base, seconds, against, how) {
  return { seconds, against, speedup: format.ratio(against, seconds), how, meaning: meaning(base, how) };
}

export const jobStanding = (job) => standing(baseline(job), job.best_seconds, job.default_seconds, howOf(job));

/** `base` is trial 0. */
export function trialStanding(job, trial, base) {
  const [winners, how] = [winnersOf(job), howOf(job)];
  const own = (...times) => standing(baseline(job), ...times);
  if (winners.includes(trial.number))
    return own(job.best_seconds, job.default_seconds, winners.length > 1 ? `together, ${how}` : how);
  if (trial.number === 0) return own(job.default_seconds, job.default_seconds, how);
  return own(trial.seconds, base?.seconds, FIRST);
}

/** Only finals give a result to store. */
export const storedMeaning = (hasPins) => meaning(baselineOf(hasPins), FINALS);

/** Of a model, or of one of its kernels. */
export const modelStanding = (timed) =>
  standing("operators of PyTorch", timed.seconds, timed.pytorch_seconds, "timed alone");
