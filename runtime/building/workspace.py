"""One spare workspace for all the kernels of a process.

The C library gives large blocks back to the system as they are freed, and the next call would then fault in each page
again, which can take longer than the kernel. The generated text lets its host say how a workspace is obtained.
"""

import contextlib
import ctypes

HOOKS = ("TAKE_WORKSPACE", "TAKE_KEPT")
_SPARE_NAME = "polyevo_spare"

# A block starts with its size. Calls on several threads take the spare in turns, and the others allocate their own.
PRELUDE = f"""\
#define TAKE_WORKSPACE take_workspace
#define TAKE_KEPT on_huge_pages
#define RETURN_WORKSPACE return_workspace
enum {{ LEAST_KEPT = 1 << 17, LEAST_ON_HUGE_PAGES = 1 << 22, MOST_KEPT = 1 << 28, HUGE_PAGE_ADVICE = 14 }};
unsigned long **{_SPARE_NAME};
int madvise(void *, unsigned long, int);

static void *on_huge_pages(unsigned long size) {{
  char *block = __builtin_malloc(size);
#ifdef __linux__
  unsigned long skipped = -(unsigned long)block & 0xffff;
  if (block && size >= LEAST_ON_HUGE_PAGES) madvise(block + skipped, (size - skipped) & ~0xfffful, HUGE_PAGE_ADVICE);
#endif
  return block;
}}

static void *take_workspace(unsigned long size) {{
  int is_kept = {_SPARE_NAME} && size >= LEAST_KEPT && size <= MOST_KEPT;
  unsigned long *block = is_kept ? __atomic_exchange_n({_SPARE_NAME}, 0, __ATOMIC_ACQ_REL) : 0;
  if (block && *block >= size) return block + 2;
  __builtin_free(block);
  unsigned long room = is_kept ? size + size / 4 : size; /* sizes often grow from call to call */
  block = room >> 62 ? 0 : on_huge_pages(room + 2 * sizeof *block);
  if (!block) return 0;
  *block = is_kept ? room : 0;
  return block + 2;
}}

static void return_workspace(void *workspace) {{
  unsigned long *block = (unsigned long *)workspace - 2;
  __builtin_free(*block ? __atomic_exchange_n({_SPARE_NAME}, block, __ATOMIC_ACQ_REL) : block);
}}
"""

# It is never freed, since a daemon thread may be in a kernel at exit.
_calloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(("calloc", ctypes.CDLL(None)))
_spare = _calloc(1, ctypes.sizeof(ctypes.c_void_p))


def share_spare(library: ctypes.CDLL) -> None:
    """With a kernel that has a workspace."""
    with contextlib.suppress(ValueError):
        ctypes.c_void_p.in_dll(library, _SPARE_NAME).value = _spare
