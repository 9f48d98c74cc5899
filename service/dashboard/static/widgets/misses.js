// The shapes that clients looked up and did not find, each one click from a job.

import { orProblem } from "../app/analysis.js";
import { Problem, get, poll, post } from "../app/api.js";
import { h, patch } from "../app/dom.js";
import * as format from "../app/format.js";
import { toJob, toKernel, withQuery } from "../app/links.js";
import { follow } from "../form/receipts.js";
import { card, when } from "./frames.js";
import { lastPage, pager, table } from "./table.js";

const PERIOD = 5;
const [PAGE_SIZE, MOST] = [5, 50];

/** Of one kernel, or of all. It is hidden while there are none. */
export function missCard(kernelId, signal) {
  const [body, refusal] = [h("div.listing"), h("p.notice.bad", { role: "status" })];
  const note = h("p.note", "Clients looked these up, and ran other options. Tune queues a search of 60 s.");
  const element = card({ title: "Wanted shapes", note }, body, refusal);
  let [misses, page] = [[], 0];

  async function tune(miss) {
    const { source } = await get(`kernels/${miss.kernel_id}`, signal);
    const receipt = await orProblem(post("kernels", { source, ...miss.request }, { signal }));
    if (receipt instanceof Problem) patch(refusal, `${format.shapes(miss)} was not queued: ${receipt.detail}`);
    else follow(receipt);
  }

  const action = (miss) =>
    miss.job_id ? h("a", { href: toJob(miss.job_id) }, "its job") : h("button", { onclick: () => tune(miss) }, "Tune");
  const columns = [
    !kernelId && ["Kernel", (miss) => h("a.name", { href: toKernel(miss.kernel_id) }, miss.name)],
    ["Shapes", (miss) => [h("div.prose", format.shapes(miss)), h("div.note.prose", miss.device)], "fill"],
    ["Lookups", ({ lookups }) => format.count(lookups), "number"],
    ["Last asked", ({ asked }) => when(asked), "number dim minor"],
    ["Job", action, "number"],
  ];

  function show(to = page) {
    page = Math.min(to, lastPage(misses.length, PAGE_SIZE));
    const rows = misses.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
    element.hidden = !misses.length;
    patch(body, table(columns, rows), pager(page, PAGE_SIZE, misses.length, show));
  }

  async function refresh() {
    misses = (await get(withQuery("misses", { kernel_id: kernelId, limit: MOST }), signal)).items;
    show();
  }

  show();
  poll(signal, () => PERIOD, refresh);
  return element;
}
