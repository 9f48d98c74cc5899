/* Lets a processor without AMX run a program that uses it. The handler of illegal instructions decodes each of AMX's
 * from its bytes and does what Intel's manual says, and aborts where the processor would fault. */
#define _GNU_SOURCE
#include <assert.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>

enum { PLAIN, PREFIX_66, PREFIX_F3, PREFIX_F2 };

static struct { uint8_t palette, reserved[15]; uint16_t bytes[16]; uint8_t rows[16]; } shapes;
static union { uint8_t u8[64]; int8_t i8[64]; uint32_t u32[16]; } tiles[8][16];
static int is_granted, products;

long syscall(long number, ...) {
    va_list rest;
    va_start(rest, number);
    assert(number == SYS_arch_prctl && va_arg(rest, long) == 0x1023 && va_arg(rest, long) == 18);
    va_end(rest);
    is_granted = !getenv("REFUSE_AMX");
    return is_granted ? 0 : -1;
}

static void multiply(int c, int a, int b, int prefix) {
    assert(c != a && c != b && a != b && shapes.rows[c] == shapes.rows[a] && shapes.bytes[c] == shapes.bytes[b]);
    assert(shapes.bytes[a] == 4 * shapes.rows[b]);
    for (int m = 0; m < shapes.rows[c]; m++)
        for (int k = 0; k < shapes.bytes[a]; k++)
            for (int n = 0; n < shapes.bytes[c] / 4; n++) {
                int left = prefix & 2 ? tiles[a][m].i8[k] : tiles[a][m].u8[k], at = 4 * n + k % 4;
                tiles[c][m].u32[n] += left * (prefix & 1 ? tiles[b][k / 4].i8[at] : tiles[b][k / 4].u8[at]);
            }
    products++;
}

static void emulate(int signal, siginfo_t *info, void *context) {
    static const int names[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const uint8_t *code = (const uint8_t *)registers[REG_RIP];
    assert(is_granted && code[0] == 0xc4 && (code[1] & 31) == 2);
    int prefix = code[2] & 3, mode = code[4] >> 6, tile = code[4] >> 3 & 7, has_index = mode < 3 && (code[4] & 7) == 4;
    char *address = (char *)registers[names[(code[4 + has_index] & 7) | (~code[1] >> 2 & 8)]];
    long pitch = has_index ? registers[names[(code[5] >> 3 & 7) | (~code[1] >> 3 & 8)]] << (code[5] >> 6) : 0;
    assert(mode != 2 && (mode != 1 || code[5 + has_index] == 0)); /* no displacement */
    registers[REG_RIP] += 5 + has_index + (mode == 1);
    if (code[3] == 0x49 && prefix == PLAIN) { /* ldtilecfg and tilerelease */
        memset(tiles, 0, sizeof tiles);
        mode == 3 ? memset(&shapes, 0, sizeof shapes) : memcpy(&shapes, address, sizeof shapes);
        for (int at = 0; at < 16; at++)
            assert(shapes.rows[at] <= 16 && shapes.bytes[at] <= 64 && !shapes.rows[at] == !shapes.bytes[at]);
        return;
    }
    assert(shapes.palette == 1 && shapes.rows[tile]);
    if (code[3] == 0x5e) return multiply(tile, code[4] & 7, ~code[2] >> 3 & 15, prefix);
    assert(code[3] == 0x4b && prefix >= PREFIX_F3); /* tileloadd and tilestored */
    for (int row = 0; row < shapes.rows[tile]; row++, address += pitch)
        prefix == PREFIX_F2 ? memcpy(&tiles[tile][row], address, shapes.bytes[tile])
                            : memcpy(address, &tiles[tile][row], shapes.bytes[tile]);
}

__attribute__((constructor)) static void install(void) {
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, NULL);
}

__attribute__((destructor)) static void finish(void) { assert(!shapes.palette && !products == !is_granted); }
