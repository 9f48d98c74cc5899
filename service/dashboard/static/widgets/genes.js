// Which genes matter, beside time against the chosen one.

import { h, patch } from "../app/dom.js";
import * as format from "../app/format.js";
import { remember } from "../app/links.js";
import { chart } from "../charts/chart.js";
import { sliceFigure } from "../charts/slice.js";
import { LEAST_TRIALS, importance } from "../trials/importance.js";
import { geneMeaning } from "../trials/words.js";
import { card, shareBar } from "./frames.js";

export function geneCards(jobNow, log, query, signal) {
  const [list, note, name] = [h("div.genes"), h("p.note"), h("code")];
  let ranking = { genes: [] };
  let picked = query.gene; // until the user picks one, the chart follows the gene that matters most
  const chosen = () => (ranking.genes.some((gene) => gene.name === picked) ? picked : ranking.genes[0]?.name);
  const slice = chart("Time against the chosen gene", (view) => sliceFigure(jobNow(), log, chosen(), view), signal);

  function pick(gene) {
    picked = gene;
    remember({ gene });
    slice.resetZoom();
    show();
  }

  function show() {
    const hasEnough = log.timed.length >= LEAST_TRIALS;
    const isTold = hasEnough && ranking.genes[0]?.share > 0;
    const rows = ranking.genes.map(({ name, share }) =>
      h(
        "button",
        { "aria-pressed": String(name === chosen()), title: geneMeaning(name), onclick: () => pick(name) },
        h("code", name),
        shareBar(isTold ? share / ranking.genes[0].share : 0),
        h("span.share", isTold && format.percent(share)),
      ),
    );
    patch(list, rows.length ? rows : h("p.placeholder", "No gene has varied yet."));
    patch(name, chosen());
    const fitted = `Shares of an additive fit, which explains ${format.percent(ranking.explained)} of the spread.`;
    const untold = hasEnough
      ? "None stands out from the noise."
      : `Their shares appear after ${LEAST_TRIALS} timed trials.`;
    patch(note, rows.length > 0 && (isTold ? fitted : untold));
  }

  function update() {
    if (log.timed.length) ranking = importance(log.timed);
    show();
    slice.update();
  }

  const elements = [
    card({ title: "Genes that matter", width: 4, note }, list),
    card({ title: "Time by gene", width: 4, tools: name }, slice.element),
  ];
  return { elements, update };
}
