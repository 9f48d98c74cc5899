// Each generation's spread of times.

import * as format from "../app/format.js";
import { defaultOf } from "../trials/log.js";
import { groupBy, quantiles } from "../trials/statistics.js";
import { countAxis, logAxis } from "./axes.js";
import { NO_TIMES, rule } from "./marks.js";

const BOX_PIXELS = 11;

export function generationsFigure(job, log, { colours, zoom, width }) {
  if (!log.timed.length) return NO_TIMES;
  const last = log.timed.at(-1).generation;
  const [low, high] = zoom.x ?? [0, last + 1];
  const step = Math.max(Math.ceil((high - low) / (width / BOX_PIXELS)), 1);
  const groups = groupBy(log.timed, ({ generation }) => generation - (generation % step));
  const boxes = [...groups]
    .filter(([first]) => first + step >= low && first <= high)
    .map(([first, trials]) => ({
      first,
      x: first + (step - 1) / 2,
      at: quantiles(trials.map((trial) => trial.seconds)),
    }));
  const x = boxes.map((box) => box.x);
  const [lowerfence, q1, median, q3, upperfence] = [0, 0.25, 0.5, 0.75, 1].map((share) =>
    boxes.map((box) => box.at(share)),
  );
  const text = boxes.map(({ first, at }) => {
    const title = step > 1 ? `Generations ${first}–${first + step - 1}` : `Generation ${first}`;
    const [fastest, middle, slowest] = [0, 0.5, 1].map((share) => format.seconds(at(share)));
    return `${title}<br>Fastest ${fastest}<br>Median ${middle}<br>Slowest ${slowest}`;
  });
  const xaxis = countAxis("Generation", last, zoom.x, 1.6 * width, 0.7 * step);
  const base = defaultOf(log)?.seconds;
  const look = {
    line: { color: colours.accent, width: 1.25 },
    fillcolor: `${colours.accent}33`,
    width: 0.6 * step,
    whiskerwidth: 0,
  };
  const data = [
    { type: "box", x, lowerfence, q1, median, q3, upperfence, hoverinfo: "skip", ...look },
    {
      type: "scatter",
      mode: "markers",
      x,
      y: lowerfence,
      text,
      hoverinfo: "text",
      marker: { color: colours.good, size: 5 },
    },
    base && rule(xaxis.range, [base, base], { color: colours.dim, width: 1.5, dash: "dash" }),
  ];
  const yaxis = logAxis(
    log.timed.map((trial) => trial.seconds),
    zoom.y,
  );
  const note = `Quartiles and extremes${step > 1 ? `, of ${step} generations to a box` : ""}.`;
  return { data: data.filter(Boolean), layout: { xaxis, yaxis, hovermode: "x" }, note };
}
