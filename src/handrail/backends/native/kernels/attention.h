// Paged attention over the token tree, with an online softmax (as in FlashAttention).
//
// A task has many queries of one KV head. It goes through the pass's pages a block at a time, and takes each
// block to all the queries that see any of it. So a shared transcript is read once for all of its answers,
// and a query pays nothing for the pages of other branches.
#pragma once
#include "cache.h"

enum { MAX_QUERIES = 192, BLOCK_CELLS = BLOCK * PAGE };
#define UNSEEN (-__builtin_inff())

typedef struct {
    Floats total;          // Of the softmax's weights so far, lane by lane.
    float highest, scale;  // The highest score so far, and the factor from a product of codes to a score.
    const uint16_t *masks; // For each slot of the pass.
    char *codes;
    float *output; // The weighted sum of values so far.
} Query;

typedef struct {
    _Alignas(64) int32_t scores[TILE_ROWS][BLOCK_CELLS], weights[TILE_ROWS][BLOCK_CELLS], sums[TILE_ROWS][PANEL];
    float head[MAX_HEAD], codes[MAX_QUERIES * MAX_HEAD], outputs[MAX_QUERIES * MAX_HEAD];
    char unpacked[BLOCK * (SCALES_BYTES + 2 * 2 * PAGE * MAX_HEAD)];
    Query queries[MAX_QUERIES];
} Workspace;
_Static_assert(sizeof(Workspace) <= SCRATCH_BYTES, "a thread's scratch holds the workspace");

// The pages of a block that some query of a tile sees.
typedef struct {
    int count;
    int64_t slots[BLOCK];
    const char *pages[BLOCK];
} Visible;

// A bit for each page of the block.
INLINE unsigned pages_seen(const Query *query, int64_t first_slot) {
    unsigned seen = 0;
    UNROLLED for (int n = 0; n < BLOCK; n++) seen |= (unsigned)(query->masks[first_slot + n] != 0) << n;
    return seen;
}

// Turns a query's products with the keys into weights for the values' codes, and returns their scale.
// `decay` is the factor that brings its earlier output to the new highest score.
INLINE float softmax_step(Query *query, const Visible *visible, int bits, int32_t *scores, int32_t *weights, float *decay) {
    const int count = visible->count;
    const float scale = query->scale, before = query->highest;
    Floats highest = splat(before);
    for (int n = 0; n < count; n++) {
        const int32_t mask = query->masks[visible->slots[n]];
        UNROLLED for (int cell = 0; cell < PAGE; cell += LANES) {
            int32_t *at = scores + n * PAGE + cell;
            Floats score = sums_at(at, bits) * AT(Floats, (const float *)visible->pages[n] + cell) * scale;
            if (mask != 0xffff) score = choose((mask & 1 << (lane_numbers() + cell)) != 0, score, splat(UNSEEN));
            highest = larger(highest, AT(Floats, at) = score);
        }
    }
    const float top = query->highest = largest_lane(highest);
    *decay = power_of_two(larger(splat(before - top), splat(-60)))[0];
    Floats total = query->total * *decay, mass = {0};
    for (int n = 0; n < count; n++)
        UNROLLED for (int cell = 0; cell < PAGE; cell += LANES) {
            int32_t *at = scores + n * PAGE + cell;
            Floats below = AT(Floats, at) - top;
            Ints counts = ~(below < -60); // True of a NaN, which must reach the logits.
            Floats weight = zero_unless(counts, power_of_two(below));
            total += weight;
            weight = zero_unless(counts, weight * AT(Floats, (const float *)visible->pages[n] + PAGE + cell));
            mass += AT(Floats, at) = weight;
        }
    query->total = total;
    // Weights that add up to FULL_LENGTH cannot overflow 32 bits with any values.
    const float step = sum_of_lanes(mass) / FULL_LENGTH, factor = inverse(step);
    for (int at = 0; at < count * PAGE; at += LANES) {
        Floats weight = AT(Floats, scores + at) * factor;
        if (bits == 32) AT(Floats, weights + at) = weight;
        else AT(Shorts, (int16_t *)weights + at) = to_shorts(weight);
    }
    return step;
}

// `tile` brings only what to prefetch. Past the last page or channel, a tile repeats that strip.
INLINE void attend_tile(const Attention *op, int bits, Query **queries, int rows, const Visible *visible, Tile *tile, Workspace *work) {
    const int64_t width = head_width(op), in_lane = 32 / bits, strip_bytes = PAGE * STRIP * bits / 8;
    const char *keys = visible->pages[0] + SCALES_BYTES, *values[BLOCK];
    for (int row = 0; row < rows; row++) tile->a[row] = queries[row]->codes;
    tile->pieces = &keys, tile->piece_count = 1, tile->steps = width / in_lane, tile->sums_stride = BLOCK_CELLS;
    for (int n = 0; n < visible->count; n += TILE_STRIPS) {
        for (int k = 0; k < TILE_STRIPS; k++)
            tile->strips[k] = visible->pages[least(n + k, visible->count - 1)] - visible->pages[0];
        tile->sums = work->scores[0] + n * PAGE;
        multiply(tile, bits, rows);
    }

    float steps[TILE_ROWS], decays[TILE_ROWS];
    for (int row = 0; row < rows; row++) {
        steps[row] = softmax_step(queries[row], visible, bits, work->scores[row], work->weights[row], &decays[row]);
        tile->a[row] = (const char *)work->weights[row];
    }

    for (int n = 0; n < visible->count; n++) values[n] = visible->pages[n] + SCALES_BYTES + codes_bytes(op, bits);
    tile->pieces = values, tile->piece_count = visible->count, tile->steps = PAGE / in_lane;
    tile->sums = work->sums[0], tile->sums_stride = PANEL;
    for (int64_t first = 0; first < width; first += TILE_STRIPS * STRIP) {
        for (int k = 0; k < TILE_STRIPS; k++) tile->strips[k] = least(first / STRIP + k, width / STRIP - 1) * strip_bytes;
        multiply(tile, bits, rows);
        for (int row = 0; row < rows; row++)
            for (int64_t at = 0; at < least(TILE_STRIPS * STRIP, width - first); at += LANES) {
                float *output = queries[row]->output + first + at;
                AT(Floats, output) = AT(Floats, output) * decays[row] + sums_at(work->sums[row] + at, bits) * steps[row];
            }
    }
}

static void attend_block(const AttentionJob *job, int64_t kv_head, int64_t first_slot, int count, Workspace *work) {
    const Attention *op = job->op;
    Query *readers[MAX_QUERIES];
    unsigned seen[MAX_QUERIES], seen_by_any = 0, pages_of_row = 0;
    int reader_count = 0;
    for (Query *query = work->queries; query < work->queries + count; query++) {
        if (query == work->queries || query->masks != query[-1].masks) pages_of_row = pages_seen(query, first_slot);
        if (pages_of_row) seen_by_any |= seen[reader_count] = pages_of_row, readers[reader_count++] = query;
    }
    const char *pages[BLOCK];
    for (int n = 0; n < BLOCK; n++) {
        pages[n] = page_of(op, job->pass->pages[first_slot + n], kv_head);
        if (op->bits < 16 && seen_by_any >> n & 1) {
            char *unpacked = work->unpacked + n * (SCALES_BYTES + 2 * codes_bytes(op, 16));
            unpack_page(op, pages[n], unpacked);
            pages[n] = unpacked;
        }
    }
    Tile tile = {0};
    const int tiles = parts_of(reader_count, TILE_ROWS);
    for (int t = 0; t < tiles; t++) {
        const int first = reader_count * t / tiles, end = reader_count * (t + 1) / tiles;
        unsigned seen_by_tile = 0;
        for (int reader = first; reader < end; reader++) seen_by_tile |= seen[reader];
        Visible visible;
        visible.count = 0;
        for (int n = 0; n < BLOCK; n++)
            if (seen_by_tile >> n & 1) visible.slots[visible.count] = first_slot + n, visible.pages[visible.count++] = pages[n];
        if (op->bits == 32) attend_tile(op, 32, readers + first, end - first, &visible, &tile, work);
        else attend_tile(op, 16, readers + first, end - first, &visible, &tile, work);
    }
}

static void attend_queries(const void *argument, int64_t index, void *scratch) {
    const AttentionJob *job = argument;
    const Attention *op = job->op;
    const Pass *pass = job->pass;
    Workspace *work = scratch;
    // The queries of a KV head are numbered row by row, and within a row by head.
    const int64_t kv_head = index / job->parts, part = index % job->parts, group = op->heads / op->kv_heads;
    const int64_t first = pass->rows * group * part / job->parts, width = head_width(op);
    const int count = pass->rows * group * (part + 1) / job->parts - first;
    memset(work->outputs, 0, count * width * sizeof(float));
    for (int n = 0; n < count; n++) {
        const int64_t row = (first + n) / group, head = kv_head * group + (first + n) % group;
        Query *query = &work->queries[n];
        *query = (Query){.highest = UNSEEN, .masks = pass->masks + row * pass->slots};
        query->codes = (char *)(work->codes + n * width), query->output = work->outputs + n * width;
        embed_position(op, pass, row, head, work->head);
        query->scale = encode(work->head, width, op->bits == 32 ? 32 : 16, query->codes);
        query->scale *= LOG2_E / __builtin_sqrtf(op->head_size);
    }
    for (int64_t slot = 0; slot < pass->slots; slot += BLOCK) attend_block(job, kv_head, slot, count, work);
    for (int n = 0; n < count; n++) {
        const int64_t row = (first + n) / group, head = kv_head * group + (first + n) % group;
        float *restrict target = op->target + row * op->target_width + head * op->head_size;
        const float *output = work->queries[n].output, factor = 1 / sum_of_lanes(work->queries[n].total);
        for (int64_t at = 0; at < op->head_size; at += 8)
            UNROLLED for (int k = 0; k < 8; k++) target[at + k] = output[at + k] * factor;
    }
}

static void attention(Pool *pool, const Attention *op, const Pass *pass) {
    const int64_t threads = pool_threads(pool), queries = pass->rows * (op->heads / op->kv_heads);
    AttentionJob job = {op, pass, least(parts_of(4 * threads, op->kv_heads), parts_of(pass->rows, PAGE))};
    pool_run(pool, append_rows, &job, op->kv_heads * job.parts);
    // As few parts as hold the queries, or more if the threads then get equal shares.
    job.parts = parts_of(queries, MAX_QUERIES);
    while (op->kv_heads * job.parts % threads && job.parts < parts_of(queries, TILE_ROWS)) job.parts++;
    pool_run(pool, attend_queries, &job, op->kv_heads * job.parts);
}
