// The machine: it runs one block at a time, each thread on a stack of its own, and judges every access.
//
// A warp goes as far as it can before the next one starts, which is the most hostile order that CUDA allows. Races do
// not depend on that, though: each byte remembers who last wrote and read it, and when.
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "fibers.h"
#include "interface.h"

using namespace sim;

// When (the high bits) and by which thread of its block (the low ten) a byte was touched.
struct History { Word write, read; };

struct Region {
  const char *name;
  unsigned char *start;
  Size bytes;
  History *history;  // one for each byte, rounded up to a word; null where races do not matter
  bool is_writable;
};

struct Run {
  const Kernel *kernel;
  const char *parameters;
  Index grid, block;
  Size shared_bytes;
  Region *regions;
  Size region_count;
  bool is_reversed;
  unsigned char poison;
  void (*observe)(Size site, unsigned thread, Size at, Size bytes);  // each access to shared memory; or null
  // The results.
  bool has_atomics;
  Size site;  // as an offset in the kernel's library
  char complaint[400];
};

namespace {
constexpr Size STACK_BYTES = 1 << 20, STACK_GUARD_BYTES = 1 << 16;

enum State { READY, AT_WARP, AT_BARRIER, DONE };
struct Copy { void *to; Size bytes, group; unsigned char data[16]; };
struct Thread {
  Context context;
  char *stack;
  Index index;
  unsigned number;
  State state;
  const void *site;
  Word offered;
  bool wants_fence;
  Copy *copies;
  Size copy_count, copy_room, groups;
};
struct Warp { Word values[32], fenced_at; float operands[2][32][6][4]; };

Machine machine;
Run *run;
Region shared;
History shared_history[MOST_SHARED_BYTES];
Thread threads[1024], *self;
Warp warps[32];
Size products[1024];
Context scheduler;
void *library;
Word now = 1, launched_at, block_started_at, barrier_at;

Word number() { return self->number; }
unsigned in_order(unsigned i, unsigned count) { return machine.is_reversed ? count - 1 - i : i; }

__attribute__((format(printf, 2, 3))) void complain(const void *site, const char *format, ...) {
  va_list values;
  va_start(values, format);
  int used = vsnprintf(run->complaint, 300, format, values);
  va_end(values);
  const Index &b = machine.place.block, &t = self->index;
  snprintf(run->complaint + (used < 300 ? used : 299), 100, ", in thread (%u, %u, %u) of block (%u, %u, %u)", t.x, t.y,
           t.z, b.x, b.y, b.z);
  run->site = site ? Word(site) - 1 - Word(library) : 0;
}

void suspend(State state, const void *site) {
  self->state = state;
  self->site = site;
  switch_context(&self->context, &scheduler);
}

#define FAIL(site, ...) (complain(site, __VA_ARGS__), suspend(DONE, site))

// Whether CUDA promises that the access with this stamp comes before what the current thread does now.
inline bool is_before(Word stamp, bool is_shared) {
  Word time = stamp >> 10, thread = stamp % 1024;
  if (time < block_started_at) return is_shared || time < launched_at;
  return time < barrier_at || thread == number() || (thread / 32 == number() / 32 && time < warps[thread / 32].fenced_at);
}

void race(const Region &region, Size at, Access kind, Word stamp, const char *earlier, const void *site) {
  const char *verb = kind == READ ? "reads" : "writes";
  if (stamp >> 10 < block_started_at)
    FAIL(site, "a race: it %s byte %zu of %s, which another block %s", verb, at, region.name, earlier);
  FAIL(site, "a race: it %s byte %zu of %s, which thread %llu %s with no barrier between", verb, at, region.name,
       stamp % 1024, earlier);
}

// An atomic counts as a read: it may meet other atomics, and the read that starts a compare-and-swap loop.
void record(const Region &region, Size at, Size bytes, Access kind, const void *site) {
  bool is_shared = &region == &shared;
  Word stamp = now << 10 | number();
  History judged{~0ull, ~0ull}, updated{};  // an element's bytes nearly always have one history
  for (History *byte = region.history + at; byte < region.history + at + bytes; byte++) {
    if (byte->write != judged.write || byte->read != judged.read) {
      judged = *byte;
      if (!is_before(judged.write, is_shared)) race(region, at, kind, judged.write, "wrote", site);
      bool follows_reads = is_before(judged.read, is_shared);
      if (kind == WRITE && !follows_reads) race(region, at, kind, judged.read, "read", site);
      updated = {kind == WRITE ? stamp : judged.write, kind != WRITE && follows_reads ? stamp : judged.read};
    }
    *byte = updated;
  }
  run->has_atomics |= kind == ATOMIC;
}

bool is_inside(const Region &region, const void *address, Size bytes, Access kind) {
  // A narrow element is updated atomically through the word that holds it.
  Size limit = region.is_writable && kind != WRITE && bytes == 4 ? (region.bytes + 3) / 4 * 4 : region.bytes;
  Size at = Word(address) - Word(region.start);
  return at < limit && bytes <= limit - at;
}

__attribute__((noinline)) void stray(const void *address, Size bytes, Access kind, const void *site) {
  const Region *nearest = &shared;
  auto distance = [&](const Region *region) {
    return address < region->start ? Word(region->start) - Word(address)
                                   : llabs(Word(address) - Word(region->start + region->bytes));
  };
  for (const Region *region = run->regions; region < run->regions + run->region_count; region++)
    if (distance(region) < distance(nearest)) nearest = region;
  // The library's own constants may be read. Its shared memory lies between margins, well away from them.
  Dl_info owner;
  bool is_by_shared = Word(address) - Word(shared.start - MARGIN_BYTES) < MOST_SHARED_BYTES + 2 * MARGIN_BYTES;
  if (!is_by_shared && kind == READ && dladdr(address, &owner) && owner.dli_fbase == library) return;
  FAIL(site, "out of bounds: it %s %zu bytes at offset %lld of %s, which has %zu", kind == READ ? "reads" : "writes",
       bytes, (long long)(Word(address) - Word(nearest->start)), nearest->name, nearest->bytes);
}

void judge(const void *address, Size bytes, Access kind, const void *site) {
  if (Word(address) - Word(self->stack) < STACK_BYTES || Word(address) - Word(&machine) < sizeof machine) return;
  const Region *region = &shared;
  for (Size next = 0; !is_inside(*region, address, bytes, kind); region = run->regions + next++)
    if (next == run->region_count) return stray(address, bytes, kind, site);
  if (kind != READ && !region->is_writable) FAIL(site, "it writes to %s, which is an input", region->name);
  if (region == &shared && run->observe)
    run->observe(Word(site) - 1 - Word(library), number(), Word(address) - Word(shared.start), bytes);
  if (region->history) record(*region, Word(address) - Word(region->start), bytes, kind, site);
}

const Word *exchange(Word value, bool is_fence, const void *site) {
  self->offered = value;
  self->wants_fence = is_fence;
  suspend(AT_WARP, site);
  return warps[number() / 32].values;
}

void copy_later(void *to, const void *from, Size bytes, Size zeros, const void *site) {
  if ((bytes != 4 && bytes != 8 && bytes != 16) || zeros > bytes) FAIL(site, "an asynchronous copy has a wrong size");
  if ((Word(to) | Word(from)) % bytes) FAIL(site, "an asynchronous copy is misaligned");
  if (!is_inside(shared, to, bytes, WRITE)) stray(to, bytes, WRITE, site);
  if (zeros < bytes) judge(from, bytes - zeros, READ, site);
  judge(to, bytes, WRITE, site);
  if (self->copy_count == self->copy_room)
    self->copies = static_cast<Copy *>(realloc(self->copies, (self->copy_room += 64) * sizeof(Copy)));
  Copy &copy = self->copies[self->copy_count++] = {to, bytes, self->groups, {}};
  memcpy(copy.data, from, bytes - zeros);
  memset(to, run->poison, bytes);
}

void await_copies(Size groups_left, const void *site) {
  Size landed = 0;
  for (; landed < self->copy_count && self->copies[landed].group + groups_left < self->groups; landed++) {
    const Copy &copy = self->copies[landed];
    record(shared, Word(copy.to) - Word(shared.start), copy.bytes, WRITE, site);
    memcpy(copy.to, copy.data, copy.bytes);
  }
  if (landed) memmove(self->copies, self->copies + landed, (self->copy_count -= landed) * sizeof(Copy));
}

void multiply(float *sums, const float (*words)[4], unsigned per_word, const void *site) {
  // Products take turns with two tables, since one lane may start the next while others still read this one.
  auto &table = warps[number() / 32].operands[products[number()]++ % 2];
  unsigned lane = number() % 32;
  memcpy(table[lane], words, sizeof table[lane]);
  if (exchange(0, false, site)[31]) FAIL(site, "a matrix product needs a whole warp");
  for (unsigned i = 0; i < 4; i++) {
    unsigned row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
    for (unsigned k = 0; k < 8 * per_word; k++) {
      unsigned word = k / per_word, e = k % per_word;
      sums[i] += table[row % 8 * 4 + word % 4][row / 8 + word / 4 * 2][e] * table[column * 4 + word % 4][4 + word / 4][e];
    }
  }
}

void thread_main() {
  run->kernel->run(run->parameters);
  suspend(DONE, nullptr);
}

// Whether these threads all stand at one place.
bool have_met(Thread *first, unsigned count, const char *otherwise) {
  for (self = first; self < first + count; self++)
    if (self->state != first->state || self->site != first->site)
      return complain(self->site ? self->site : first->site, "%s", otherwise), false;
  return true;
}

// Until all its lanes have ended or reached a barrier. False after a complaint.
bool run_warp(Warp &warp, Thread *lanes, unsigned count) {
  for (;;) {
    bool is_exchanging = false;
    for (unsigned i = 0; i < count; i++) {
      self = lanes + in_order(i, count);
      machine.place.thread = self->index;
      switch_context(&scheduler, &self->context);
      if (*run->complaint) return false;
      is_exchanging |= self->state == AT_WARP;
    }
    if (!is_exchanging) return true;
    if (!have_met(lanes, count, "the lanes of a warp do not all reach one warp operation")) return false;
    for (unsigned i = 0; i < 32; i++) warp.values[i] = i < count ? lanes[i].offered : 0x0101010101010101 * run->poison;
    if (lanes->wants_fence) warp.fenced_at = ++now;
  }
}

bool run_block() {
  const Index &size = run->block;
  unsigned count = size.x * size.y * size.z, warp_count = (count + 31) / 32;
  memset(shared.start, run->poison, shared.bytes);
  block_started_at = ++now;
  for (unsigned t = 0; t < count; t++) {
    self = threads + t;
    self->number = t;
    self->index = {t % size.x, t / size.x % size.y, t / size.x / size.y};
    self->copy_count = self->groups = products[t] = 0;
    prepare_context(&self->context, self->stack, STACK_BYTES - t % 64 * 64, thread_main);  // on different cache sets
  }
  do {
    barrier_at = ++now;
    for (unsigned i = 0; i < warp_count; i++) {
      unsigned w = in_order(i, warp_count);
      if (!run_warp(warps[w], threads + 32 * w, count - 32 * w < 32 ? count - 32 * w : 32)) return false;
    }
    if (!have_met(threads, count, "the threads of a block do not all reach one barrier")) return false;
  } while (threads->state != DONE);
  return true;
}

bool make_stacks(unsigned count) {
  for (self = threads; self < threads + count; self++) {
    if (self->stack) continue;
    void *pages = mmap(nullptr, STACK_GUARD_BYTES + STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *stack = static_cast<char *>(pages) + STACK_GUARD_BYTES;
    if (pages == MAP_FAILED || mprotect(stack, STACK_BYTES, PROT_READ | PROT_WRITE))
      return complain(nullptr, "there is no memory for a stack"), false;
    self->stack = stack;
  }
  return true;
}
}  // namespace

// One at a time. It has failed if it leaves a complaint.
extern "C" void simulate_launch(Run *wanted) {
  run = wanted;
  machine = {
      {{}, {}, run->block, run->grid},
      run->is_reversed,
      judge,
      [](const char *what, const void *site) { FAIL(site, "%s", what); },
      [](const void *site) { suspend(AT_BARRIER, site); },
      exchange,
      copy_later,
      [] { self->groups++; },
      await_copies,
      multiply,
  };
  *run->kernel->machine = &machine;
  shared = {"shared memory", run->kernel->shared, run->shared_bytes, shared_history, true};
  Dl_info owner;
  dladdr(run->kernel, &owner);
  library = owner.dli_fbase;
  launched_at = ++now;
  if (!make_stacks(run->block.x * run->block.y * run->block.z)) return;
  const Index &grid = run->grid;
  for (unsigned z = 0; z < grid.z; z++)
    for (unsigned y = 0; y < grid.y; y++)
      for (unsigned x = 0; x < grid.x; x++) {
        machine.place.block = {in_order(x, grid.x), in_order(y, grid.y), in_order(z, grid.z)};
        if (!run_block()) return;
      }
}
