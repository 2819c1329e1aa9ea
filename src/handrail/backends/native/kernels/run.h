// Runs a model's operations in order. Each instruction set's file includes this, and so compiles its own copy.
#pragma once
#include "attention.h"
#include "linear.h"

static void keep_logit_rows(const Pass *pass, float *buffer, int64_t width) {
    const size_t bytes = width * sizeof *buffer;
    for (int64_t n = 0; n < pass->logit_count; n++)
        memcpy(pass->codes + n * bytes, buffer + pass->logit_rows[n] * width, bytes);
    memcpy(buffer, pass->codes, pass->logit_count * bytes);
}

void RUN(Pool *pool, const Op *ops, int64_t count, Pass *pass) {
    int64_t rows = pass->rows;
    for (const Op *op = ops; op < ops + count && rows; op++) {
        if (op->kind == LINEAR) linear(pool, op->arguments, pass, rows);
        if (op->kind == ATTENTION) attention(pool, op->arguments, pass);
        if (op->kind == SELECT) {
            const Select *select = op->arguments;
            keep_logit_rows(pass, select->first, select->first_width);
            keep_logit_rows(pass, select->second, select->second_width);
            rows = pass->logit_count;
        }
    }
}
