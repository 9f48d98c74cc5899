import { Problem, SLOW, get } from "./api.js";
import { ofJob, server } from "./links.js";

/** For a part of a page, whose refusal should not take the rest with it. */
export async function orProblem(request) {
  try {
    return await request;
  } catch (error) {
    if (error instanceof Problem) return error;
    throw error;
  }
}

/** Of a job's workload and device: its sizes by name, the advisor's report and lines to copy. Or a Problem. */
export function analysisOf(jobId, signal) {
  return orProblem(get(ofJob(jobId, "/analysis", { server }), signal, SLOW));
}
