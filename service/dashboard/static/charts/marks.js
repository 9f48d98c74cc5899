// Trials as marks that lead to their pages.

import * as format from "../app/format.js";
import { toTrial } from "../app/links.js";

const MOST_POINTS = 1200; // in one trace: each is an element, and many thousands make the page stutter
const FINEST_GRID = 240;

export const THINNED = "Points that would cover each other are drawn once; drag to zoom in.";

/** The items in view; and where those are too many, one for each cell of a grid, so that every outlier stays. */
export function thinned(items, x, y, { xaxis, yaxis }, most = MOST_POINTS) {
  if (items.length <= most) return items;
  const [across, up] = [share(xaxis), share(yaxis)];
  const placed = items
    .map((item) => [item, across(x(item)), up(y(item))])
    .filter(([, u, v]) => u >= 0 && u <= 1 && v >= 0 && v <= 1);
  let kept = placed.map(([item]) => item);
  for (let cells = FINEST_GRID; kept.length > most; cells = Math.floor(0.85 * cells)) {
    const grid = new Map();
    for (const [item, u, v] of placed)
      grid.set(Math.round(u * cells) * (FINEST_GRID + 1) + Math.round((v * cells) / 2), item);
    kept = [...grid.values()];
  }
  return kept;
}

export const isThinned = (items) => items.length > MOST_POINTS;

function share({ type, range: [low, high] }) {
  return (value) => ((type === "log" ? Math.log10(value) : value) - low) / (high - low);
}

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
  return { color: colours.accent, size: count > 400 ? 4.5 : 6.5, opacity: 0.55 };
}

export function star(colours) {
  return { color: colours.good, size: 14, symbol: "star", line: { color: colours.card, width: 1 } };
}

export function rule(x, y, line, own) {
  return { type: "scatter", mode: "lines", x, y, line, hoverinfo: "skip", ...own };
}

export const NO_TIMES = { empty: "No trial has been timed yet." };
