// The editor. It checks the program as it is typed, and queues its job.

import { analysisOf, orProblem } from "../app/analysis.js";
import { Problem, get, isOutage, poll, post, watcher } from "../app/api.js";
import { h, patch } from "../app/dom.js";
import { ofJob, withQuery } from "../app/links.js";
import { askForToken } from "../app/token.js";
import { editor } from "../form/editor.js";
import { EXAMPLES } from "../form/examples.js";
import { follow } from "../form/receipts.js";
import { searchFields, searchOf } from "../form/search.js";
import { hasRange, sizeFields, sizesOf, unseen } from "../form/sizes.js";
import { findingList, marksOf, prose } from "../widgets/findings.js";
import { card, heading, select, setTitle } from "../widgets/frames.js";
import { openNames } from "../widgets/ranges.js";

const DRAFT = "polyevo.editor";
const TYPING_MILLISECONDS = 350;
const PERIOD = 3;

export async function showSubmit(root, { query }, signal) {
  const readDevices = watcher(signal);
  const [sizes, search] = [sizeFields(), searchFields((await readDevices("_dashboard/devices")).items)];
  const text = editor(edited);
  const verdict = h("div", { id: "verdict", "aria-live": "polite" }, h("p.loading", "Checking…"));
  const button = h("button.primary.large", { "aria-keyshortcuts": "Control+Enter" }, "Tune");
  const held = h("p.notice.warn", { role: "status" }); // why the last press of the button led to no job
  // A copy of an earlier job is kept with its step of the history, and leaves the user's own draft alone.
  const place = query.job ? `${DRAFT}.${history.state.step}` : DRAFT;
  let turn = Promise.resolve();
  let edits = 0;
  let isUnchecked = false; // because of an outage
  let timer;

  const onScreen = () => ({ source: text.text(), sizes: sizes.state(), search: search.state() });
  const save = () => sessionStorage.setItem(place, JSON.stringify(onScreen()));

  function edited() {
    edits++;
    save();
    patch(held);
    clearTimeout(timer);
    timer = setTimeout(check, TYPING_MILLISECONDS);
  }

  /** One exchange at a time. It resolves to the server's answer, or to a Problem. */
  function inTurn(exchange) {
    const ended = turn.then(() => orProblem(exchange()));
    turn = ended.catch(() => {});
    return ended;
  }

  /** The program's defs. Their fields are shown, unless an edit has overtaken the question. */
  async function outline(source, how) {
    const { lines, defs, fault } = await post("_dashboard/outline", { source }, how);
    if (source === text.text()) {
      text.colour(lines);
      if (!fault) sizes.show({ defs });
      if (edits) save();
    }
    if (fault) throw new Problem(fault);
    if (!defs.length) throw new Problem({ detail: "Write a def, or choose an example." });
    return defs;
  }

  async function check() {
    const [at, how] = [edits, { signal, mayPrompt: false }];
    const isWanted = () => at === edits && !signal.aborted;
    const answer = await inTurn(async () => {
      if (isWanted()) await outline(text.text(), how);
      return isWanted() && post("kernels", requestOf(onScreen(), "validate_only"), how);
    });
    if (isWanted()) show(answer);
  }

  function show(answer) {
    isUnchecked = isOutage(answer);
    if (answer instanceof Problem) {
      answer.detail = answer.detail.replace(/^line \d+, column \d+: /, "");
      text.mark(new Map(), answer.line ? answer : null);
      return patch(verdict, refusal(answer, text.goTo, check));
    }
    const outputs = answer.outputs.map(({ name, dtype, shape }, at) => [
      at ? ", " : hasRange(sizes.state()) ? "It gives up to " : "It gives ",
      h("code", `${dtype}(${shape.join(", ")}) ${name}`),
    ]);
    text.mark(marksOf(answer.report.findings), null);
    patch(verdict, h("p.dim", outputs), findingList(answer.report.findings, text.goTo));
  }

  /** What is sent is what was on the screen at the press, however long the server takes. */
  async function submit(event) {
    event.preventDefault();
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    patch(held);
    const asked = onScreen();
    const answer = await inTurn(async () => {
      const defs = await outline(asked.source, { signal });
      const missing = unseen(asked.sizes, defs);
      if (missing.length) return { missing };
      return post("kernels", requestOf({ ...asked, sizes: { ...asked.sizes, defs } }, "tune"), { signal });
    }).finally(() => (button.ariaDisabled = null));
    if (answer.job_id) return follow(answer);
    if (answer.missing || isOutage(answer)) {
      patch(held, hindrance(answer));
      held.scrollIntoView({ block: "nearest" });
      return check();
    }
    clearTimeout(timer);
    edits++; // so that no check's answer covers the refusal
    show(answer);
    verdict.scrollIntoView({ block: "nearest" });
  }

  const examples = select("Example", [["", "Examples…"], ...EXAMPLES.map(({ title }, at) => [at, title])], "", (at) => {
    sizes.fill(EXAMPLES[at].sizes);
    search.fill({ pin: "", layouts: "", weights: "" });
    examples.value = "";
    text.replace(EXAMPLES[at].source);
  });
  const form = h(
    "form.grid",
    { onsubmit: submit },
    h(
      "div.column.span8",
      card({ title: "Program", tools: examples }, text.element),
      card({ title: "Advisor" }, verdict),
    ),
    h("div.column.span4", { oninput: edited }, sizes.element, search.element, button, held),
  );

  const draft = JSON.parse(sessionStorage.getItem(place));
  const start = draft ?? (query.job ? await copyOf(query, signal) : EXAMPLES[0]);
  text.setText(start.source);
  (draft ? sizes.show : sizes.fill)(start.sizes);
  search.fill(start.search ?? {});
  const origin = query.job
    ? ["A copy of an earlier job.", sessionStorage.getItem(DRAFT) && h("a", { href: "#/submit" }, "Back to your draft")]
    : ["Write it in index notation. It is checked as you type."];
  setTitle("Submit");
  root.replaceChildren(heading({ title: "Submit a kernel", facts: origin }), form);
  const submitByKey = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit();
  addEventListener("keydown", submitByKey, { signal });
  check();
  await poll(
    signal,
    () => PERIOD,
    async () => {
      await readDevices("_dashboard/devices");
      if (isUnchecked) await check();
    },
  );
}

const requestOf = ({ source, sizes, search }, mode) => ({ source, mode, ...sizesOf(sizes), ...searchOf(search) });

function hindrance({ missing, status, detail }) {
  if (missing) return `Nothing was submitted yet. Look at ${missing.join(", ")} above, and press Tune again.`;
  if (status) return `The last submission was refused: ${detail}`;
  return "The last submission got no answer. Tune sends it again, and joins its job if it did arrive.";
}

function refusal({ status, detail, line, column, cure }, goTo, checkAgain) {
  if (status === 403) {
    const onclick = async () => (await askForToken({ toWrite: true })) && checkAgain();
    return h(
      "div.notice.warn",
      h("p", `The server says: ${detail}`),
      h("button.link", { type: "button", onclick }, "Give the write token"),
    );
  }
  const place =
    line && h("button.link", { type: "button", onclick: () => goTo(line, column) }, `Line ${line}, column ${column}`);
  return h("div.notice.bad", place, h("p", prose(detail)), cure && h("p.advice", prose(cure)));
}

/** What an earlier job was asked for. */
async function copyOf(query, signal) {
  const job = await get(ofJob(query.job), signal);
  const [{ source }, { sizes, constants }] = await Promise.all([
    get(withQuery(`kernels/${job.kernel_id}`, { alias: job.alias }), signal),
    analysisOf(job.id, signal),
  ]);
  const json = (value) => (Object.keys(value).length ? JSON.stringify(value) : "");
  const all = { ...sizes, ...constants };
  const open = openNames(all);
  const named = (values) => Object.fromEntries(values.map((value, at) => [open[at], value]));
  const { device, strategy, seed, budget } = job;
  const search = {
    device,
    strategy,
    seed,
    ...budget,
    pin: json(job.pin),
    layouts: json(job.layouts),
    weights: json(job.weights.map(([values, weight]) => ({ sizes: named(values), weight }))),
    retune: Boolean(query.retune),
  };
  return { source, sizes: all, search };
}
