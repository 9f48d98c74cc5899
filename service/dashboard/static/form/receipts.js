import { FIRST_NAMES, toJob, toKernel } from "../app/links.js";
import { toast } from "../widgets/taking.js";

/** Go to what a submission has led to. */
export function follow({ kernel_id: kernel, job_id: job, alias, best, joined }) {
  if (best) toast("This shape is tuned already.");
  else if (joined) toast("An equal job was under way; this is it.");
  const names = best || joined ? (alias ?? FIRST_NAMES) : null; // the job may be somebody else's
  location.assign(best ? toKernel(kernel, { job, names }) : toJob(job, { names }));
}
