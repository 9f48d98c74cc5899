"""Generated C behind a function with typed parameters."""

from polyevo.polyhedral.export.interface import MARK, Exported, Interface, refuse_clash
from polyevo.polyhedral.generated import Generated

_FLAGS = "-O2 -march=native -fopenmp -fwrapv -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-trapping-math"
_USAGE = (
    "Tensors are dense and row-major, and no output may overlap another argument. Calls may run at the same time.",
    "It uses OpenMP's number of threads, which never changes the result. Link with -fopenmp -lm.",
)
# The results depend on these, so they are not left to the user's flags where the compiler lets a file ask for them.
_PROLOGUE = """\
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "-ffast-math would change this kernel's results"
#endif
#ifdef __clang__
#pragma clang fp contract(off)
#else
#pragma GCC optimize("wrapv", "no-strict-aliasing", "fp-contract=off")
#endif
"""


def c_files(interface: Interface, generated: Generated) -> Exported:
    stem, head = interface.stem, interface.head()
    # Static, so that several exports can be linked into one program.
    text = generated.source.replace("\nint polyevo_kernel(", "\nstatic int run_groups(")
    refuse_clash(interface, text)
    addresses = ", ".join(f"(void *){'&' * each.is_value}{each.name}" for each in interface.arguments)
    source = f"""{MARK}
#include "{stem}.h"

{_PROLOGUE}
{text}
{head} {{
#ifdef _OPENMP
  int omp_get_max_threads(void);
  int threads = omp_get_max_threads();
#else
  int threads = 1;
#endif
  void *const arguments[] = {{{addresses}}};
  i64 fault[2];
  int status = run_groups(arguments, threads, fault);
  return status == 0 ? 0 : status == 1 ? (int)fault[0] + 1 : -1;
}}
"""
    command = f"cc {_FLAGS} -c {stem}.c"
    header = interface.header(head, command, _USAGE, "-1: there was no memory for the temporaries")
    return Exported(interface.function, {f"{stem}.h": header, f"{stem}.c": source}, command)
