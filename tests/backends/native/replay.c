// Runs one pass that harness.py has written down: replay INSTRUCTION_SET THREADS <regions >regions
// So the kernels can run under a sanitiser or an emulator, with no Python in the process.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../../src/handrail/backends/native/kernels/program.h"

typedef struct {
    uint64_t address, size, has_pointers;
    char *saved, *copy; // Each is allocated alone and at its exact size, so that an overrun is seen.
} Region;

static void need(int condition) {
    if (!condition) exit(2);
}

int main(int argc, char **argv) {
    uint64_t count;
    need(argc == 3 && fread(&count, 8, 1, stdin) == 1);
    Region *regions = calloc(count, sizeof *regions), *end = regions + count;
    for (Region *r = regions; r < end; r++) {
        need(fread(r, 8, 3, stdin) == 3);
        r->saved = malloc(r->size), r->copy = malloc(r->size);
        need(fread(r->saved, 1, r->size, stdin) == r->size);
    }
    for (Region *r = regions; r < end; r++)
        for (uint64_t n = 0, *words = (uint64_t *)r->saved; r->has_pointers && n < r->size / 8; n++)
            for (Region *to = regions; to < end; to++)
                if (words[n] - to->address < to->size) {
                    words[n] += (uint64_t)to->copy - to->address;
                    break;
                }
    Kernels *kernels = handrail_kernels(argv[1]);
    Pool *pool = handrail_open_pool(atoi(argv[2]));
    need(kernels && pool);
    for (int round = 0; round < 2; round++) { // The second finds the threads asleep, and their scratch used.
        for (Region *r = regions; r < end; r++) memcpy(r->copy, r->saved, r->size);
        handrail_run(kernels, pool, (Op *)regions[0].copy, regions[0].size / sizeof(Op), (Pass *)regions[1].copy);
    }
    handrail_close_pool(pool);
    for (Region *r = regions; r < end; r++) {
        need(fwrite(r->copy, 1, r->size, stdout) == r->size);
        free(r->saved), free(r->copy);
    }
    free(regions);
}
