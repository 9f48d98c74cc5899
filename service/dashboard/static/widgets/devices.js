// Devices, each with its workers.

import { h } from "../app/dom.js";
import * as format from "../app/format.js";
import { toJob } from "../app/links.js";
import { pill, when } from "./frames.js";

const GONE_SHOWN = 2; // of a device's stopped and lost workers

export function deviceName({ kind, model, isa, threads }) {
  return `${model} · ${isa} · ${format.plural(threads, kind === "cuda" ? "multiprocessor" : "thread")}`;
}

export function deviceList(devices, workers) {
  const items = devices.map((device) => {
    const { id, kind, model, isa, threads, peaks } = device;
    const own = workers.filter((worker) => worker.device === id);
    const shown = [...own.filter(({ alive }) => alive), ...own.filter(({ alive }) => !alive).slice(0, GONE_SHOWN)];
    return h(
      "li",
      h("div.about", pill("kind", kind === "cuda" ? "GPU" : "CPU"), h("strong", model)),
      h("p.dim", deviceName({ kind, model: id, isa, threads })),
      peaks &&
        h(
          "p.dim",
          `Peaks: ${format.operations(peaks.operations_per_second)}, ${format.bandwidth(peaks.bandwidths.at(-1)[1])} from memory`,
        ),
      shown.length ? h("ul.workers", shown.map(workerRow)) : h("p.dim", "No worker has registered for it."),
    );
  });
  return h("ul.devices", items);
}

function workerRow({ id, host, state, alive, job_id: job, seen, reason, toolchain_version: toolchain }) {
  const standing = alive ? job && h("a", { href: toJob(job) }, "its job") : h("span.dim", when(seen));
  return h(
    "li",
    pill(state),
    h("span.shapes.prose", { title: `${id} on ${host}, with ${toolchain}` }, id),
    standing,
    reason && h("p.note.prose", reason),
  );
}
