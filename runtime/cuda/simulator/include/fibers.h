// Switching stacks: every CUDA thread of a block has one.
#pragma once

#if defined(__x86_64__) && defined(__ELF__)  // swapcontext makes a system call, and is ten times slower
using Context = void *;
extern "C" void switch_context(Context *from, Context *to);
asm(R"(
  .pushsection .text
  .hidden switch_context
  .globl switch_context
switch_context:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; pop %rax
  jmp *%rax
  .popsection
)");

inline void prepare_context(Context *context, char *stack, size_t bytes, void (*entry)()) {
  void **top = reinterpret_cast<void **>(stack + bytes);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void *>(entry);
  *context = top - 8;
}
#else
#include <ucontext.h>
using Context = ucontext_t;
inline void switch_context(Context *from, Context *to) { swapcontext(from, to); }

inline void prepare_context(Context *context, char *stack, size_t bytes, void (*entry)()) {
  getcontext(context);
  context->uc_stack.ss_sp = stack;
  context->uc_stack.ss_size = bytes;
  makecontext(context, entry, 0);
}
#endif
