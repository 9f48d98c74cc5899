// Trials as marks that lead to their pages.

import * as format from "../app/format.js";
import { toTrial } from "../app/links.js";

export function hoverText(trial) {
  const outcome = trial.seconds ? format.seconds(trial.seconds) : trial.status;
  return `${outcome}<br>Trial ${trial.number}, generation ${trial.generation}`;
}

export function trialPoints(jobId, trials, x, y, own, text = hoverText) {
  return {
    type: "scatter",
    mode: "markers",
    x: trials.map(x),
    y: trials.map(y),
    text: trials.map(text),
    hoverinfo: "text",
    customdata: trials.map((trial) => toTrial(jobId, trial.number)),
    ...own,
  };
}

export function dots(colours, count) {
  return {
    color: colours.accent,
    size: count > 2000 ? 3.5 : count > 400 ? 5 : 6.5,
    opacity: count > 2000 ? 0.4 : 0.55,
  };
}

export function star(colours) {
  return { color: colours.good, size: 14, symbol: "star", line: { color: colours.card, width: 1 } };
}

export function rule(x, y, line, own) {
  return { type: "scatter", mode: "lines", x, y, line, hoverinfo: "skip", ...own };
}

export const NO_TIMES = { empty: "No trial has been timed yet." };
