// What the cost model expected of its picks, against what they took.

import * as format from "../app/format.js";
import { median, rankCorrelation } from "../trials/statistics.js";
import { logAxis } from "./axes.js";
import { byVariant, hoverText, rule, trialPoints } from "./marks.js";

const LEAST_TO_RANK = 5;

const x = (trial) => trial.predicted_seconds;
const y = (trial) => trial.seconds;

export function predictionsFigure(job, log, { colours, zoom, width }) {
  if (job.ranges.length) return { empty: "In a range, each prediction is for some sizes only, and is not kept." };
  const trials = log.timed.filter(x);
  if (!trials.length) {
    const why =
      job.strategy === "random"
        ? "A random search has no cost model."
        : "The cost model has not picked a trial. It learns from the first dozen.";
    return { empty: why };
  }
  const both = [...trials.map(x), ...trials.map(y)];
  const axes = {
    xaxis: logAxis(both, zoom.x, { title: "Predicted", most: Math.max(Math.floor(width / 80), 3) }),
    yaxis: logAxis(both, zoom.y, { title: "Measured", most: 6 }),
  };
  const ends = axes.xaxis.range.map((power) => 10 ** power);
  const text = (trial) => `${hoverText(trial)}<br>Predicted ${format.seconds(x(trial))}`;
  const data = [
    ...byVariant(log, trials, colours, (own, look) => trialPoints(job.id, own, x, y, look, text)),
    rule(ends, ends, { color: colours.dim, width: 1.5, dash: "dot" }),
  ];
  const error = median(trials.map((trial) => Math.abs(x(trial) / y(trial) - 1)));
  const rank = trials.length >= LEAST_TO_RANK ? rankCorrelation(trials.map(x), trials.map(y)) : null;
  return {
    data,
    layout: axes,
    note: `Median error ${format.percent(error)}${rank === null ? "" : `, rank correlation ${rank.toFixed(2)}`}.`,
  };
}
