// A range's speed against one of its sizes, coloured by the configuration that serves each.

import * as format from "../app/format.js";
import { toTrial } from "../app/links.js";
import { baselineTitle, hadFinals } from "../trials/standing.js";
import { extent, groupBy } from "../trials/statistics.js";
import { evenTicks, logAxis } from "./axes.js";
import { NO_TIMES, literal, rule, seriesColour } from "./marks.js";

/**
 * Each of `points` has `sizes`, `label`, `seconds`, `against`, `trial`, and the number of its `configuration` once the
 * job has any. With `rate`, which has the `amount` of work at a point and a `text`, the height is a speed and not a time.
 */
export function speedFigure({ job, points, axis, title, rate }, { colours, zoom, width }) {
  if (!points.length) return NO_TIMES;
  const x = (point) => point.sizes[axis];
  const height = (point, seconds) => (rate ? rate.amount(point) / seconds : seconds);
  const text = rate?.text ?? format.seconds;
  const sorted = points.toSorted((a, b) => x(a) - x(b));
  const compared = sorted.filter(({ against }) => against);
  const [tuned, base] = [(point) => height(point, point.seconds), (point) => height(point, point.against)];
  const xaxis = sizeAxis(sorted.map(x), literal(title), zoom.x, width);
  const yaxis = logAxis([...sorted.map(tuned), ...compared.map(base)], zoom.y, { text });
  const isLine = points[0].sizes.length === 1; // otherwise neighbours differ in the other sizes too
  const served = [...groupBy(sorted, (point) => point.configuration)].map(([configuration, own]) => ({
    type: "scatter",
    mode: "markers",
    name: configuration === undefined ? "Best so far" : `Trial ${own[0].trial}`,
    x: own.map(x),
    y: own.map(tuned),
    text: own.map((point) => {
      const speedup = format.times(format.ratio(point.against, point.seconds));
      return `${literal(point.label)}<br>${text(tuned(point))}, ${speedup}<br>Trial ${point.trial}`;
    }),
    hoverinfo: "text",
    customdata: own.map((point) => toTrial(job.id, point.trial)),
    marker: { color: seriesColour(colours, configuration ?? 0), size: 9 },
  }));
  const data = [
    ...(isLine ? bands(job.configurations, yaxis, colours) : []),
    isLine && rule(sorted.map(x), sorted.map(tuned), { color: colours.dim, width: 1 }, { showlegend: false }),
    {
      ...rule(compared.map(x), compared.map(base), { color: colours.dim, width: 1.5, dash: "dash" }),
      name: baselineTitle(job),
      mode: isLine ? "lines+markers" : "markers",
      marker: { color: colours.dim, size: 7, symbol: "circle-open" },
    },
    ...served,
  ];
  const parts = isLine && job.configurations.length ? " Each band has the sizes that one configuration serves." : "";
  const note = `${rate ? "Higher" : "Lower"} is better. These are ${hadFinals(job) ? "the finals'" : "first"} times.${parts}`;
  return { data: data.filter(Boolean), layout: { xaxis, yaxis, showlegend: true }, note };
}

/** Logarithmic, unless a constant is 0 or less. */
function sizeAxis(values, title, zoomed, width) {
  const [least, greatest] = extent(values);
  if (least > 0 && greatest > 4 * least)
    return logAxis(values, zoomed, { title, text: format.count, most: width / 70 });
  const range = zoomed ?? [least - 0.5 - (greatest - least) / 20, greatest + 0.5 + (greatest - least) / 20];
  return { title, range, tickvals: evenTicks(range, width / 70, 1) };
}

function bands(configurations, yaxis, colours) {
  const [bottom, top] = yaxis.range.map((power) => 10 ** power);
  return configurations.flatMap(({ boxes }, at) =>
    boxes.map(([[least, greatest]]) => {
      const [left, right] = [least ? least - 0.5 : 0.1, greatest + 0.5]; // a logarithmic axis has no 0
      const look = { fill: "toself", fillcolor: `${seriesColour(colours, at)}1f`, showlegend: false };
      return rule([left, left, right, right], [bottom, top, top, bottom], { width: 0 }, look);
    }),
  );
}
