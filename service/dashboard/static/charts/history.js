// Every trial and the best so far, against the default.

import * as format from "../app/format.js";
import { defaultOf } from "../trials/log.js";
import { baselineTitle, hadFinals, winnersOf } from "../trials/standing.js";
import { groupBy, quantiles } from "../trials/statistics.js";
import { countAxis, logAxis } from "./axes.js";
import { NO_TIMES, byVariant, dots, rule, star, trialPoints } from "./marks.js";

const EDGE_PIXELS = 7; // for each mark there; more would cover each other

const numberOf = (trial) => trial.number;
const secondsOf = (trial) => trial.seconds;

/** A few hopeless trials would flatten the rest, so the scale "near" leaves those on the top edge, with the failures. */
export function historyFigure(job, log, { colours, zoom, width }, scale) {
  const { timed, failed, records } = log;
  if (!timed.length) return NO_TIMES;
  const last = log.all.at(-1).number;
  const base = defaultOf(log)?.seconds;
  const winners = winnersOf(job);
  const ceiling =
    scale === "near" ? Math.max(1.5 * records[0].seconds, quantiles(timed.map(secondsOf))(0.6)) : Infinity;
  const [near, far] = [
    timed.filter(({ seconds }) => seconds <= ceiling),
    timed.filter(({ seconds }) => seconds > ceiling),
  ];
  const axes = { xaxis: countAxis("Trial", last, zoom.x, width), yaxis: logAxis(near.map(secondsOf), zoom.y) };
  const points = (trials, own) => trialPoints(job.id, trials, numberOf, secondsOf, own);
  const onEdge = (trials, name, marker) => {
    const y = () => 10 ** axes.yaxis.range[1] * (1 - 1e-9);
    const [low, high] = axes.xaxis.range;
    const inView = zoom.y ? [] : trials.filter(({ number }) => number >= low && number <= high);
    const places = groupBy(inView, ({ number }) => Math.floor((number / (high - low)) * (width / EDGE_PIXELS)));
    const shown = [...places.values()].map(([first]) => first);
    return trialPoints(job.id, shown, numberOf, y, { name, marker, cliponaxis: false });
  };
  const steps = [...records, { number: last, seconds: records.at(-1).seconds }];
  const data = [
    ...byVariant(log, zoom.y ? timed : near, colours, points),
    base &&
      rule(
        axes.xaxis.range,
        [base, base],
        { color: colours.dim, width: 1.5, dash: "dash" },
        { name: baselineTitle(job) },
      ),
    rule(
      steps.map(numberOf),
      steps.map(secondsOf),
      { color: colours.good, width: 2.5, shape: "hv" },
      { name: "Best so far" },
    ),
    points(
      timed.filter(({ number }) => winners.includes(number)),
      { name: "Best", showlegend: false, marker: star(colours) },
    ),
    onEdge(far, `Over ${format.seconds(ceiling)}`, { ...dots(colours, 0), color: colours.dim, symbol: "triangle-up" }),
    onEdge(failed, "Failed", { size: 6, symbol: "x-thin", line: { color: colours.bad, width: 1.5 } }),
  ];
  const stars = winners.length > 1 ? "stars" : "star";
  const note = hadFinals(job) && `These are first times. The finals timed the leaders again, and chose the ${stars}.`;
  return { data: data.filter(Boolean), layout: { ...axes, showlegend: true }, note };
}
