// Every trial and the best so far, against the default.

import { defaultOf } from "../trials/log.js";
import { countAxis, logAxis } from "./axes.js";
import { NO_TIMES, THINNED, dots, isThinned, rule, star, thinned, trialPoints } from "./marks.js";

const numberOf = (trial) => trial.number;
const secondsOf = (trial) => trial.seconds;

export function historyFigure(job, log, { colours, zoom, width }) {
  const { timed, failed, records } = log;
  if (!timed.length) return NO_TIMES;
  const last = log.all.at(-1).number;
  const axes = { xaxis: countAxis("Trial", last, zoom.x, width), yaxis: logAxis(timed.map(secondsOf), zoom.y) };
  const points = (trials, own) => trialPoints(job.id, trials, numberOf, secondsOf, own);
  const base = defaultOf(log)?.seconds;
  const steps = [...records, { number: last, seconds: records.at(-1).seconds }];
  // A failure has no time, so failures lie along the top edge.
  const edge = () => 10 ** axes.yaxis.range[1] * (1 - 1e-9);
  const crosses = { name: "Failed", cliponaxis: false, marker: { color: colours.bad, size: 7, symbol: "x-thin", line: { color: colours.bad, width: 1.5 } } };
  const inView = failed.filter(({ number }) => number >= axes.xaxis.range[0] && number <= axes.xaxis.range[1]);
  const data = [
    points(thinned(timed, numberOf, secondsOf, axes), { name: "Trial", marker: dots(colours, timed.length) }),
    base && rule(axes.xaxis.range, [base, base], { color: colours.dim, width: 1.5, dash: "dash" }, { name: "Default" }),
    rule(steps.map(numberOf), steps.map(secondsOf), { color: colours.good, width: 2.5, shape: "hv" }, { name: "Best so far" }),
    points(timed.filter(({ number }) => number === job.best_trial), { name: "Best", showlegend: false, marker: star(colours) }),
    trialPoints(job.id, thinned(inView, numberOf, edge, axes, 200), numberOf, edge, crosses),
  ];
  return { data: data.filter(Boolean), layout: { ...axes, showlegend: true }, note: isThinned(timed) && THINNED };
}
