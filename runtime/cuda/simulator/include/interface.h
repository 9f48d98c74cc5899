// What a simulated kernel and the machine that runs it know of each other.
#pragma once

namespace sim {
using Size = __SIZE_TYPE__;
using Word = unsigned long long;

constexpr Size MOST_SHARED_BYTES = 227 * 1024, MARGIN_BYTES = 1 << 18;

struct Index { unsigned x, y, z; };
struct Place { Index thread, block, block_size, grid_size; };
enum Access { READ, WRITE, ATOMIC };

// `site` is an address in the kernel's code, from which an error gets its line.
struct Machine {
  Place place;
  bool is_reversed;
  void (*access)(const void *address, Size bytes, Access kind, const void *site);
  void (*fail)(const char *what, const void *site);
  void (*barrier)(const void *site);
  // Waits for the whole warp, and gives each lane's value. Only if `is_fence` does it order memory.
  const Word *(*exchange)(Word value, bool is_fence, const void *site);
  void (*copy_later)(void *to, const void *from, Size bytes, Size zeros, const void *site);
  void (*commit_copies)();
  void (*await_copies)(Size groups_left, const void *site);
  // Adds this lane's share of a product to its four `sums`. `words` are the elements of its four of A, and its two of B.
  void (*multiply)(float *sums, const float (*words)[4], unsigned per_word, const void *site);
};

struct Kernel {
  void (*run)(const char *parameters);  // packed as in a struct, which is how the driver takes them
  Size parameter_bytes;
  Machine **machine;
  unsigned char *shared;
};
}  // namespace sim
