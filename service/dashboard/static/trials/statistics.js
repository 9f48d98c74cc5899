/** Like Map.groupBy, which older browsers lack. */
export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** The least and the greatest. Spreading a long list into Math.min would overflow the stack. */
export function extent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

/** A function from a share to the value below which that share lies. */
export function quantiles(values) {
  const sorted = Float64Array.from(values).sort();
  return (share) => {
    const at = share * (sorted.length - 1);
    return sorted[Math.floor(at)] + (at % 1) * (sorted[Math.ceil(at)] - sorted[Math.floor(at)]);
  };
}

export const median = (values) => quantiles(values)(0.5);

/** Spearman's, or null where either list is constant. */
export function rankCorrelation(first, second) {
  const [x, y] = [first, second].map(centredRanks);
  const dot = (a, b) => a.reduce((sum, value, at) => sum + value * b[at], 0);
  const scale = Math.sqrt(dot(x, x) * dot(y, y));
  return scale ? dot(x, y) / scale : null;
}

function centredRanks(values) {
  const order = [...values.keys()].sort((a, b) => values[a] - values[b]);
  const ranks = new Float64Array(values.length);
  for (let start = 0, end = 0; start < order.length; start = end) {
    while (end < order.length && values[order[end]] === values[order[start]]) end++;
    for (let at = start; at < end; at++) ranks[order[at]] = (start + end - order.length) / 2;
  }
  return ranks;
}
