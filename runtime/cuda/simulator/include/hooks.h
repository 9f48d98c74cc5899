// The compiler's sanitizers put a call before each access and at each undefined operation. No sanitizer's own library
// is linked: the calls end here, and go on to the machine, which knows what a block and a barrier are.
#pragma once

#define SIM_HOOK extern "C" SIM_UNCHECKED __attribute__((visibility("hidden")))
#define SIM_ACCESS(name, bytes, kind) \
  SIM_HOOK void __tsan_##name(void *address) { sim::machine->access(address, bytes, kind, SIM_SITE); }
#define SIM_ACCESSES(bytes) SIM_ACCESS(read##bytes, bytes, sim::READ) SIM_ACCESS(write##bytes, bytes, sim::WRITE)
SIM_ACCESSES(1) SIM_ACCESSES(2) SIM_ACCESSES(4) SIM_ACCESSES(8) SIM_ACCESSES(16)
SIM_HOOK void __tsan_read_range(void *at, long bytes) { sim::machine->access(at, bytes, sim::READ, SIM_SITE); }
SIM_HOOK void __tsan_write_range(void *at, long bytes) { sim::machine->access(at, bytes, sim::WRITE, SIM_SITE); }
SIM_HOOK void __tsan_init() {}

#define SIM_UNDEFINED(name, what) \
  SIM_HOOK void __ubsan_handle_##name(void *, void *, void *) { sim::machine->fail(what, SIM_SITE); }
#define SIM_UNDEFINED_UNARY(name, what) \
  SIM_HOOK void __ubsan_handle_##name(void *, void *) { sim::machine->fail(what, SIM_SITE); }
SIM_UNDEFINED(add_overflow, "a signed sum overflows")
SIM_UNDEFINED(sub_overflow, "a signed difference overflows")
SIM_UNDEFINED(mul_overflow, "a signed product overflows")
SIM_UNDEFINED(divrem_overflow, "an integer division is by zero, or overflows")
SIM_UNDEFINED_UNARY(negate_overflow, "a signed negation overflows")
SIM_UNDEFINED_UNARY(out_of_bounds, "an index lies outside its array")
SIM_UNDEFINED_UNARY(type_mismatch_v1, "an address is misaligned")
