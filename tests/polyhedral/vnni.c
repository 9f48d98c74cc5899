/* Lets a processor without AVX-VNNI run a program that uses it: the handler of illegal instructions decodes vpdpbusd
 * and vpdpwssd from their bytes, and does to the saved registers what Intel's manual says that they do. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

typedef union { uint8_t u8[32]; int8_t i8[32]; int16_t i16[16]; uint32_t u32[8]; } Register;

enum { LOW_HALVES = 160, SAVED_PARTS = 512, HIGH_HALVES = 576 }; /* in the layout of xsave */

static Register get(const char *state, int number) {
    Register value;
    memcpy(value.u8, state + LOW_HALVES + 16 * number, 16);
    memcpy(value.u8 + 16, state + HIGH_HALVES + 16 * number, 16);
    return value;
}

static void emulate(int signal, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    const uint8_t *code = (const uint8_t *)machine->gregs[REG_RIP];
    char *state = (char *)machine->fpregs;
    /* VEX.66.0F38.W0 50 or 52, on three registers */
    int is_known = code[0] == 0xc4 && (code[1] & 31) == 2 && (code[2] & 0x83) == 1 && code[4] >= 0xc0;
    if (!is_known || (code[3] != 0x50 && code[3] != 0x52)) abort();
    if (!(state[SAVED_PARTS] & 4)) memset(state + HIGH_HALVES, 0, 256);
    state[SAVED_PARTS] |= 6;
    int target = (code[4] >> 3 & 7) | (~code[1] >> 4 & 8), lanes = code[2] & 4 ? 8 : 4;
    Register c = get(state, target), a = get(state, ~code[2] >> 3 & 15), b = get(state, (code[4] & 7) | (~code[1] >> 2 & 8));
    for (int at = 0; at < 32 && code[3] == 0x50; at++) c.u32[at / 4] += a.u8[at] * b.i8[at];
    for (int at = 0; at < 16 && code[3] == 0x52; at++) c.u32[at / 2] += a.i16[at] * b.i16[at];
    memset(c.u32 + lanes, 0, 32 - 4 * lanes);
    memcpy(state + LOW_HALVES + 16 * target, c.u8, 16);
    memcpy(state + HIGH_HALVES + 16 * target, c.u8 + 16, 16);
    machine->gregs[REG_RIP] += 5;
}

__attribute__((constructor)) static void install(void) {
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, NULL);
}
