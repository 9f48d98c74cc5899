// Trials as marks that lead to their pages.

import * as format from "../app/format.js";
import { toTrial } from "../app/links.js";
import { variantOf } from "../trials/log.js";
import { groupBy } from "../trials/statistics.js";

/** The theme's colours for variants and configurations. Any more share the last. */
export const SERIES = Array.from({ length: 8 }, (_, at) => `series${at}`);
export const seriesName = (at) => SERIES[Math.min(at, SERIES.length - 1)];
export const seriesColour = (colours, at) => colours[seriesName(at)];

/** Plotly reads some tags in text. Of ours only <br> works, since the others need a style attribute. */
export const literal = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

export function hoverText(trial) {
  const outcome = trial.seconds ? format.seconds(trial.seconds) : trial.status;
  const variant = trial.options.variant ? `<br>${literal(trial.options.variant)}` : "";
  return `${outcome}<br>Trial ${trial.number}, generation ${trial.generation}${variant}`;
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

/** A trace of dots for each variant among the trials, from `points(trials, own)`. */
export function byVariant(log, trials, colours, points) {
  const marker = dots(colours, trials.length);
  if (log.variants.length < 2) return [points(trials, { name: "Trial", marker })];
  return [...groupBy(trials, variantOf)].map(([name, own]) => {
    const color = seriesColour(colours, log.variants.indexOf(name));
    return points(own, { name, showlegend: false, marker: { ...marker, color, opacity: marker.opacity + 0.2 } });
  });
}

export function star(colours) {
  return { color: colours.good, size: 14, symbol: "star", line: { color: colours.card, width: 1 } };
}

export function rule(x, y, line, own) {
  return { type: "scatter", mode: "lines", x, y, line, hoverinfo: "skip", ...own };
}

export const NO_TIMES = { empty: "No trial has been timed yet." };
