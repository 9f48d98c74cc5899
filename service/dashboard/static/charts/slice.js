// Time against one gene's values.

import { defaultOf } from "../trials/log.js";
import { baseline, winnersOf } from "../trials/standing.js";
import { groupBy, median } from "../trials/statistics.js";
import { NO_EFFECT, compareValues } from "../trials/words.js";
import { logAxis } from "./axes.js";
import { NO_TIMES, byVariant, hoverText, literal, rule, star, trialPoints } from "./marks.js";

const GOLDEN = 0.618034; // spreads consecutive trials evenly, and the same way each time
const LETTER_PIXELS = 7.5;

export function sliceFigure(job, log, gene, { colours, zoom, width }) {
  const trials = log.timed.filter(({ options }) => Object.hasOwn(options, gene));
  if (!trials.length) return log.timed.length ? { empty: "No gene has varied yet." } : NO_TIMES;
  const groups = groupBy(trials, ({ options }) => options[gene]);
  const values = [...groups.keys()].sort(compareValues);
  const places = new Map(values.map((value, at) => [value, at]));
  const x = (trial) => places.get(trial.options[gene]) + 0.5 * (((trial.number * GOLDEN + 0.5) % 1) - 0.5);
  const y = (trial) => trial.seconds;
  const base = defaultOf(log)?.options[gene];
  const longest = Math.max(...values.map((value) => String(value).length));
  const xaxis = {
    range: zoom.x ?? [-0.6, values.length - 0.4],
    tickvals: [...values.keys()],
    ticktext: values.map((value) => (value === base ? `${literal(value)}*` : literal(value))),
    tickangle: longest * LETTER_PIXELS * values.length > width - 70 ? -50 : 0,
  };
  const axes = { xaxis, yaxis: logAxis(trials.map(y), zoom.y, { most: 6 }) };
  const medians = values.map((value) => median(groups.get(value).map(y)));
  const text = (trial) => `${hoverText(trial)}<br>${literal(`${gene} = ${trial.options[gene]}`)}`;
  const data = [
    ...byVariant(log, trials, colours, (own, look) => trialPoints(job.id, own, x, y, look, text)),
    rule(
      values.flatMap((_, at) => [at - 0.34, at + 0.34, null]),
      medians.flatMap((each) => [each, each, null]),
      { color: colours.text, width: 2 },
    ),
    trialPoints(
      job.id,
      trials.filter(({ number }) => winnersOf(job).includes(number)),
      x,
      y,
      { marker: star(colours) },
      text,
    ),
  ];
  const idle = groups.has(NO_EFFECT) ? ` Under ${NO_EFFECT}, it had no effect.` : "";
  const starred = groups.has(base) ? `, and * is the ${baseline(job)}` : "";
  return { data, layout: axes, note: `Bars are medians${starred}.${idle}` };
}
