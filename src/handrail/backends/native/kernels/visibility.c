// Which cells of the paged KV cache each row of a pass attends to. It is worked out once, for all layers.
#include <string.h>

#include "program.h"

// The earliest position that a row sees.
static int64_t horizon(const Pass *pass, int64_t row) {
    return pass->window ? pass->links[pass->cells[row]].position - pass->window + 1 : 0;
}

// Pages are listed as they are met, so those that the same rows see end up side by side.
static int64_t list_pages(Pass *pass) {
    const Link *links = pass->links;
    int64_t count = 0;
    for (int64_t row = 0; row < pass->rows; row++) {
        int64_t earliest = horizon(pass, row);
        for (int32_t at = pass->cells[row]; at >= 0 && links[at].position >= earliest; at = links[at].before)
            if (pass->slot_of_page[at / PAGE] < 0) {
                pass->slot_of_page[at / PAGE] = count;
                pass->pages[count++] = at / PAGE;
            }
    }
    return count;
}

static void mark_cells(Pass *pass, int64_t row) {
    const Link *links = pass->links;
    int64_t earliest = horizon(pass, row);
    for (int32_t at = pass->cells[row]; at >= 0 && links[at].position >= earliest; at = links[at].before) {
        int32_t page = at / PAGE, mask = links[at].mask;
        if (earliest > 0 && links[at].position - PAGE < earliest)
            for (int cell = 0; cell < PAGE; cell++)
                if (links[page * PAGE + cell].position < earliest) mask &= ~(1 << cell);
        pass->masks[row * pass->slots + pass->slot_of_page[page]] |= mask;
    }
}

void find_visible_cells(Pass *pass) {
    int64_t count = list_pages(pass);
    pass->slots = (count + BLOCK - 1) / BLOCK * BLOCK;
    memset(pass->masks, 0, pass->rows * pass->slots * sizeof *pass->masks);
    for (int64_t row = 0; row < pass->rows; row++) mark_cells(pass, row);
    for (int64_t slot = 0; slot < count; slot++) pass->slot_of_page[pass->pages[slot]] = -1;
    for (int64_t slot = count; slot < pass->slots; slot++) pass->pages[slot] = 0; // No row sees these.
}
