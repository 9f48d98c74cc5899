// One trial: its options against the default's, its variant, its schedule tree, and its text.

import { Problem, SLOW, get, poll, watcher } from "../app/api.js";
import { h, patch } from "../app/dom.js";
import * as format from "../app/format.js";
import { ofJob, remember, toJob, toKernel, toTrial } from "../app/links.js";
import { workerName } from "../charts/timeline.js";
import { AS_WRITTEN, catchUp, firstLike, genesBeside, isChanged, trialLog, variantOf } from "../trials/log.js";
import { baseline, baselineTitle, trialStanding } from "../trials/standing.js";
import { STATUSES, geneMeaning } from "../trials/words.js";
import { analysisOf, orProblem } from "../app/analysis.js";
import { code, plainText } from "../widgets/code.js";
import { card, empty, figure, heading, pill, segments, setTitle, speedupFigure } from "../widgets/frames.js";
import { isOpen } from "../widgets/jobs.js";
import { isRange, winnerPill } from "../widgets/ranges.js";
import { table } from "../widgets/table.js";
import { copyButton, download, linkButton } from "../widgets/taking.js";
import { programOf, sideBySide } from "../widgets/variants.js";

const [OPEN_PERIOD, ENDED_PERIOD] = [3, 15];
const LANGUAGES = { c: ["C", "c"], cuda: ["CUDA", "cu"] }; // the name, and the file's ending

export async function showTrial(root, { id, number: digits, query }, signal) {
  const number = Number(digits);
  const read = watcher(signal);
  const first = async (after) => (await get(`jobs/${id}/trials?after=${after}&limit=1`, signal)).items[0];
  const [trial, base] = await Promise.all([first(number - 1), first(-1)]);
  if (trial?.number !== number)
    throw new Problem({ status: 404, detail: `This job has no trial ${number}, or it has been pruned.` });

  const log = trialLog(id);
  const isLikeBase = variantOf(trial) === variantOf(base);
  while (!isLikeBase && !firstLike(log, trial) && log.seen <= number) await catchUp(log, log.seen + 1, signal);
  const reference = isLikeBase ? base : (firstLike(log, trial) ?? trial);

  const [top, legend] = [h("div.summary"), h("div")];
  const [schedule, source] = [h("div", h("p.loading", "Generating…")), h("div", h("p.loading", "Generating…"))];
  const sourceTools = h("div.tools");
  let job;
  await poll(
    signal,
    () => (isOpen(job) ? OPEN_PERIOD : ENDED_PERIOD),
    async () => {
      job = await read(ofJob(id));
      patch(top, summary(job, trial, base));
    },
  );
  setTitle(`Trial ${number}`, job.name);
  const options = optionCard(job, trial, reference, query, legend);
  root.replaceChildren(
    top,
    h(
      "div.grid",
      options,
      card({ title: "Schedule tree" }, schedule),
      card({ title: "Generated code", tools: sourceTools }, source),
    ),
  );

  orProblem(get(ofJob(id, `/trials/${number}/code`), signal, SLOW)).then((answer) => {
    if (answer instanceof Problem) {
      for (const part of [schedule, source]) patch(part, empty("It cannot be generated", answer.detail));
    } else {
      patch(schedule, code("Schedule tree", answer.schedule));
      showSource(source, sourceTools, answer, `${job.name}-${number}`);
    }
  });
  if (trial.options.variant) {
    programOf(id, number, signal).then((program) =>
      options.after(card({ title: "Variant" }, sideBySide([program], "This trial"))),
    );
  }
  // Another variant has statements of its own.
  if (variantOf(trial) === AS_WRITTEN)
    analysisOf(id, signal).then(({ statements = [] }) => patch(legend, statementLegend(statements)));
}

function summary(job, trial, base) {
  const { number, status, seconds } = trial;
  const step = (text, to, key) =>
    to >= 0 && to < job.trials
      ? h("a.button", { href: toTrial(job.id, to), "aria-keyshortcuts": key }, text)
      : h("button", { disabled: true }, text);
  const isBest = number === job.best_trial;
  const standing = trialStanding(job, trial, base);
  const first = standing.seconds === seconds ? "" : `; its own first time was ${format.seconds(seconds)}`;
  const what = isRange(job) ? `the mean over ${format.plural(trial.timings.length, "size")}` : "for one call";
  return [
    heading({
      trail: [
        ["Overview", "#/"],
        [job.name, toKernel(job.kernel_id, { job: job.id })],
        ["Job", toJob(job.id)],
      ],
      title: `Trial ${number}`,
      badges: [pill(status), winnerPill(job, number), number === 0 && pill("kind", baseline(job))],
      facts: [format.shapes(job), job.device, `generation ${trial.generation}`, `worker: ${workerName(trial)}`],
      actions: [
        step("Previous", number - 1, "["),
        step("Next", number + 1, "]"),
        job.best_trial !== null && !isBest && step("Best trial", job.best_trial, "b"),
        linkButton(),
      ],
    }),
    status === "ok"
      ? h(
          "div.figures",
          speedupFigure(standing),
          figure("Time", format.seconds(standing.seconds), `${what}, ${standing.how}${first}`),
          number > 0 && figure(baselineTitle(job), format.seconds(standing.against), "trial 0, timed in the same way"),
          figure(
            "Predicted",
            format.seconds(trial.predicted_seconds),
            trial.predicted_seconds ? "by the cost model" : "the cost model had no say",
          ),
          figure("Took", format.seconds(trial.finished - trial.started || null), "from build to timing"),
        )
      : h("div.notice.bad", h("strong", STATUSES[status]), h("samp", trial.message)),
  ];
}

/** `first` is the first trial of the same variant. */
function optionCard(job, trial, first, query, legend) {
  const [tools, body] = [h("div.tools"), h("div")];
  const all = genesBeside(trial, first);
  const changed = all.filter(isChanged);
  const [title, whose] = first.number
    ? [`Trial ${first.number}`, `trial ${first.number}, the first of the variant ${variantOf(trial)}`]
    : [baselineTitle(job), `the ${baseline(job)}`];
  const note = first.number > 0 && h("p.note", `Each variant has its own genes, so these stand beside ${whose}.`);
  const columns = [
    ["Gene", ([name]) => h("code", name)],
    [title, ([, before, after]) => h(before === after ? "code.dim" : "del", String(before ?? "–"))],
    ["This trial", ([, before, after]) => h(before === after ? "code.dim" : "ins", String(after))],
    ["Decides", ([name]) => h("span.clipped", { title: geneMeaning(name) }, geneMeaning(name)), "fill minor dim"],
  ];

  function show(view) {
    const choices = [
      ["changed", `${changed.length} changed`],
      ["all", `All ${all.length}`],
    ];
    const choose = (chosen) => {
      remember({ genes: chosen });
      show(chosen);
    };
    const rows = view === "all" ? all : changed;
    patch(
      tools,
      segments("Which genes", choices, view, choose),
      copyButton("Copy JSON", () => JSON.stringify(trial.options)),
    );
    patch(body, rows.length ? table(columns, rows) : empty("No changes", `These are the options of ${whose}.`));
  }

  show(["changed", "all"].includes(query.genes) ? query.genes : changed.length ? "changed" : "all");
  return card({ title: "Options", tools, note }, body, legend);
}

/** Genes name statements and indices by position. */
function statementLegend(statements) {
  const items = statements.map(({ line, target, indices }, at) => {
    const names = indices.map((index, at) => [at ? ", " : ": ", h("code", `i${at}`), " is ", h("code", index)]);
    return h("li", h("code", `s${at}`), " writes ", h("code", target), ` on line ${line}`, names);
  });
  return h("ul.legend", items);
}

function showSource(body, tools, { source, language, support_lines: support, is_as_measured: isAsMeasured }, stem) {
  const [name, ending] = LANGUAGES[language];
  patch(
    tools,
    pill("kind", name),
    copyButton("Copy", () => plainText(source)),
    h("button", { onclick: () => download(`${stem}.${ending}`, plainText(source)) }, "Download"),
  );
  patch(
    body,
    !isAsMeasured &&
      h(
        "p.notice.warn",
        "This is what the present polyevo makes of these options. The text that was measured differed.",
      ),
    support > 0 &&
      h(
        "details.support",
        h("summary", `${format.plural(support, "line")} of support code`),
        code("Support code", source.slice(0, support), { first: 1 }),
      ),
    code(`Generated ${name}`, source.slice(support), { first: support + 1 }),
  );
}
