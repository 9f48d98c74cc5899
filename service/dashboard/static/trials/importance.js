// Which genes matter.
//
// Evolution copies a good candidate whole, so a gene that does nothing still goes with good times. Each gene's effect on
// the logarithm of the time is therefore fitted together with all the others', as a sum with one term for each.
// Where other genes leave a gene no effect, its term is 0: those trials are slow or fast because of the others.
// So it is in the trials of another variant, which lack the gene.

import { NO_EFFECT } from "./words.js";

export const LEAST_TRIALS = 12;

const MOST_TRIALS = 3000; // taken evenly from a longer search
const PASSES = 16;
const SHRINKAGE = 2; // a value's effect starts from this many imagined trials that had none

/** The genes that varied, as {name, share} with the largest share first; and how much of the variance all explain. */
export function importance(timed) {
  const step = Math.ceil(timed.length / MOST_TRIALS);
  const trials = timed.filter((_, at) => at % step === 0);
  const logs = Float64Array.from(trials, (trial) => Math.log(trial.seconds));
  const mean = sum(logs) / logs.length;
  const rest = logs.map((value) => value - mean);
  const total = squares(rest);
  const genes = [...new Set(trials.flatMap(({ options }) => Object.keys(options)))]
    .map((name) => termOf(name, trials, rest))
    .filter((gene) => gene.counts.length > 1)
    .sort((a, b) => b.alone - a.alone); // the first to be fitted keeps what it has in common with another
  for (let pass = 0; pass < PASSES; pass++) for (const gene of genes) fit(gene, rest);

  // Any gene explains a little by chance, and one with more values explains more.
  const noise = squares(rest) / trials.length;
  const weights = genes.map((gene) => Math.max(spread(gene) - (gene.counts.length - 1) * noise, 0));
  const whole = sum(weights);
  const shares = genes.map(({ name }, at) => ({ name, share: whole ? weights[at] / whole : 0 }));
  return { genes: shares.sort((a, b) => b.share - a.share), explained: total ? 1 - squares(rest) / total : 0 };
}

function termOf(name, trials, rest) {
  const places = new Map();
  const counts = [];
  const levels = Int16Array.from(trials, ({ options }) => {
    if ((options[name] ?? NO_EFFECT) === NO_EFFECT) return -1;
    if (!places.has(options[name])) places.set(options[name], counts.push(0) - 1);
    const level = places.get(options[name]);
    counts[level]++;
    return level;
  });
  const gene = { name, levels, counts, effects: counts.map(() => 0) };
  const alone = { ...gene };
  fit(alone, rest.slice());
  return { ...gene, alone: spread(alone) };
}

/** Give the gene the effects that best explain what the others leave. */
function fit(gene, rest) {
  const { levels, counts, effects } = gene;
  const sums = counts.map((count, level) => count * effects[level]);
  for (let at = 0; at < rest.length; at++) if (levels[at] >= 0) sums[levels[at]] += rest[at];
  const mean = sum(sums) / sum(counts);
  gene.effects = sums.map((each, level) => (each - counts[level] * mean) / (counts[level] + SHRINKAGE));
  for (let at = 0; at < rest.length; at++)
    if (levels[at] >= 0) rest[at] -= gene.effects[levels[at]] - effects[levels[at]];
}

function spread({ counts, effects }) {
  const sumOf = (term) => sum(counts.map((count, level) => count * term(effects[level])));
  const mean = sumOf((effect) => effect) / sumOf(() => 1);
  return sumOf((effect) => (effect - mean) ** 2);
}

const sum = (values) => values.reduce((a, b) => a + b, 0);
const squares = (values) => sum(values.map((value) => value * value));
