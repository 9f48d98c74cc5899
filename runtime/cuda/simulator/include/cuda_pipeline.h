// A copy spoils its destination at once, and lands only when its thread waits for it.
#pragma once

SIM_OPERATION void __pipeline_memcpy_async(void *to, const void *from, sim::Size bytes, sim::Size zeros = 0) {
  sim::machine->copy_later(to, from, bytes, zeros, SIM_SITE);
}
SIM_OPERATION void __pipeline_commit() { sim::machine->commit_copies(); }
SIM_OPERATION void __pipeline_wait_prior(sim::Size groups_left) { sim::machine->await_copies(groups_left, SIM_SITE); }
