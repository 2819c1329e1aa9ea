// A thread pool for steps of a few microseconds. Its threads spin during a pass, and sleep between passes.
#pragma once
#include "program.h"

enum { SCRATCH_BYTES = 6 << 20 };

// `scratch` belongs to the thread that runs the task.
typedef void Task(const void *job, int64_t index, void *scratch);

int64_t pool_threads(const Pool *pool);
void pool_wake(Pool *pool);
void pool_rest(Pool *pool);
// Runs task(job, 0) to task(job, count - 1), and returns when all are done. A thread mostly gets
// neighbouring indices, in order.
void pool_run(Pool *pool, Task *task, const void *job, int64_t count);
