/* How threads take tasks as they come. */

//@ next_task i64
/* Each thread has a share of the tasks, as under a static schedule, and so keeps its data. With none left it takes the
   others' from their ends. A share counts the tasks that were claimed, and those of them that others took. */
typedef struct { i64 *share, first, end, next, visited; } polyevo_progress;
static __attribute__((noinline)) i64 next_task_i64(i64 shares[][16], i64 count, polyevo_progress *at) {
  while (at->first == at->end || __atomic_fetch_add(at->share, 1, __ATOMIC_RELAXED) >= at->end - at->first) {
    i64 threads = TEAM_SIZE, owner = (THREAD + at->visited) % threads;
    if (at->visited++ == threads) return -1;
    at->share = shares[owner];
    at->first = at->next = count * owner / threads;
    at->end = count * (owner + 1) / threads;
    /* Reading alone leaves the line to all that come to look. */
    if (__atomic_load_n(at->share, __ATOMIC_RELAXED) >= at->end - at->first) at->first = at->end;
  }
  return at->visited == 1 ? at->next++ : at->end - 1 - __atomic_fetch_add(at->share + 1, 1, __ATOMIC_RELAXED);
}
