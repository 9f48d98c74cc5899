/* Runs a kernel on heap buffers of exact size, so that a sanitizer sees any access outside them.
 *
 * Standard input: threads and the number of arguments, then each argument's size and bytes; numbers are int64.
 * Standard output: the status and the two fault words, then each argument's bytes. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int polyevo_kernel(void *const *arguments, int threads, int64_t *fault);

static void take(void *to, size_t size) {
    if (fread(to, 1, size, stdin) != size) exit(3);
}

int main(void) {
    int64_t header[2], result[3] = {0, -1, -1};
    take(header, sizeof header);
    int64_t count = header[1], sizes[count];
    void *arguments[count];
    for (int64_t at = 0; at < count; at++) {
        take(&sizes[at], sizeof(int64_t));
        arguments[at] = malloc(sizes[at]);
        take(arguments[at], sizes[at]);
    }
    result[0] = polyevo_kernel(arguments, header[0], result + 1);
    fwrite(result, sizeof result, 1, stdout);
    for (int64_t at = 0; at < count; at++) {
        fwrite(arguments[at], 1, sizes[at], stdout);
        free(arguments[at]);
    }
    return 0;
}
