// A job's failures by reason, each with its distinct messages.

import { h } from "../app/dom.js";
import * as format from "../app/format.js";
import { toTrial } from "../app/links.js";
import { groupBy } from "../trials/statistics.js";
import { STATUSES } from "../trials/words.js";
import { empty, pill } from "./frames.js";

const MESSAGES = 5; // for each reason
const LINKS = 6;
const LONGEST = 300;

export function failureList(job, log) {
  if (!log.failed.length) {
    return empty("No failures", "Each candidate is checked against the reference before it is timed.");
  }
  const reasons = [...groupBy(log.failed, (trial) => trial.status)].map(([status, trials]) => {
    // Messages that differ only in their numbers have one cause.
    const kinds = [
      ...groupBy(trials, ({ message }) => message.slice(0, LONGEST).replace(/-?\d[\d.e+-]*/g, "0")).values(),
    ];
    kinds.sort((a, b) => b.length - a.length);
    const share = `${format.plural(trials.length, "trial")}, ${format.percent(trials.length / log.all.length)}`;
    return h(
      "details",
      { open: true },
      h("summary", pill(status), h("span", share)),
      h("p.dim", STATUSES[status]),
      kinds.slice(0, MESSAGES).map((alike) => message(job, alike)),
      kinds.length > MESSAGES &&
        h("p.dim", `The table of trials has ${format.plural(kinds.length - MESSAGES, "other message")}.`),
    );
  });
  return h("div.failures", { tabindex: 0, role: "group", "aria-label": "Failures by reason" }, reasons);
}

function message(job, trials) {
  const [{ message }] = trials;
  const links = trials.slice(0, LINKS).map(({ number }) => h("a", { href: toTrial(job.id, number) }, `#${number}`));
  return h(
    "div.message",
    h("samp", message.length > LONGEST ? `${message.slice(0, LONGEST)}…` : message || "(no message)"),
    h("p.links", links, trials.length > LINKS && h("span.dim", `and ${format.count(trials.length - LINKS)} like it`)),
  );
}
