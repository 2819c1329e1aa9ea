// Each thread has a queue of tasks, and steals from the others when its own is empty. A job waits for
// its tasks and never for a thread, so one that is descheduled, or never started, holds nobody up.
#define _GNU_SOURCE
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LINE = 128, SPINS_BEFORE_YIELD = 256 };

typedef struct {
    _Alignas(LINE) _Atomic uint64_t queue; // The next task in the low half, and the end in the high half.
    _Alignas(LINE) Pool *pool;
    void *scratch;
    pthread_t thread;
} Worker;

struct Pool {
    int64_t threads;
    int64_t started; // The caller is worker 0, and counts as started.
    pid_t owner;     // The process in which the others run, or 0 before the first pass.
    pthread_mutex_t lock;
    pthread_cond_t woken;
    bool closing;
    _Alignas(LINE) _Atomic uint64_t jobs_posted;
    _Atomic bool awake;
    Task *task;
    const void *job;
    _Alignas(LINE) _Atomic int64_t unfinished;
    Worker workers[];
};

static void spin(unsigned *spins) {
    if (++*spins % SPINS_BEFORE_YIELD == 0) sched_yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

static void drain(Worker *self) {
    Pool *pool = self->pool;
    int64_t done = 0;
    for (int64_t n = 0; n < pool->threads; n++) {
        _Atomic uint64_t *queue = &pool->workers[(self - pool->workers + n) % pool->threads].queue;
        uint64_t seen = atomic_load(queue);
        while ((uint32_t)seen < seen >> 32) {
            if (!atomic_compare_exchange_weak(queue, &seen, seen + 1)) continue;
            // Only now is the job read: it cannot be replaced while this task is unfinished.
            pool->task(pool->job, (uint32_t)seen, self->scratch);
            done++, seen++;
        }
    }
    if (done) atomic_fetch_sub(&pool->unfinished, done);
}

static void *work(void *argument) {
    Worker *self = argument;
    Pool *pool = self->pool;
    for (uint64_t last = 0;;) {
        pthread_mutex_lock(&pool->lock);
        while (!pool->closing && !atomic_load(&pool->awake)) pthread_cond_wait(&pool->woken, &pool->lock);
        bool closing = pool->closing;
        pthread_mutex_unlock(&pool->lock);
        if (closing) return NULL;
        for (unsigned spins = 0; atomic_load(&pool->awake);) {
            uint64_t posted = atomic_load(&pool->jobs_posted);
            if (posted == last) spin(&spins);
            else last = posted, spins = 0, drain(self);
        }
    }
}

// Also after a fork, which copies the pool but not its threads.
static void start(Pool *pool) {
    pool->owner = getpid();
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->woken, NULL);
    sigset_t all, before; // Signals are for Python's threads.
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pool->started = 1; pool->started < pool->threads; pool->started++) {
        Worker *worker = &pool->workers[pool->started];
        if (pthread_create(&worker->thread, NULL, work, worker)) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

Pool *handrail_open_pool(int64_t threads) {
    size_t bytes = sizeof(Pool) + threads * sizeof(Worker);
    Pool *pool;
    if (posix_memalign((void **)&pool, LINE, bytes)) return NULL;
    memset(pool, 0, bytes);
    for (; pool->threads < threads; pool->threads++) {
        pool->workers[pool->threads].pool = pool;
        if (posix_memalign(&pool->workers[pool->threads].scratch, LINE, SCRATCH_BYTES)) {
            handrail_close_pool(pool);
            return NULL;
        }
    }
    return pool;
}

void handrail_close_pool(Pool *pool) {
    if (pool->owner == getpid()) {
        pthread_mutex_lock(&pool->lock);
        pool->closing = true;
        pthread_cond_broadcast(&pool->woken);
        pthread_mutex_unlock(&pool->lock);
        for (int64_t n = 1; n < pool->started; n++) pthread_join(pool->workers[n].thread, NULL);
    }
    for (int64_t n = 0; n < pool->threads; n++) free(pool->workers[n].scratch);
    free(pool);
}

int64_t pool_threads(const Pool *pool) { return pool->threads; }

void pool_wake(Pool *pool) {
    if (pool->owner != getpid()) start(pool);
    pthread_mutex_lock(&pool->lock);
    atomic_store(&pool->awake, true);
    pthread_cond_broadcast(&pool->woken);
    pthread_mutex_unlock(&pool->lock);
}

void pool_rest(Pool *pool) { atomic_store(&pool->awake, false); }

void pool_run(Pool *pool, Task *task, const void *job, int64_t count) {
    if (count == 1) task(job, 0, pool->workers[0].scratch);
    if (count <= 1) return;
    pool->task = task, pool->job = job;
    atomic_store(&pool->unfinished, count);
    for (int64_t n = 0; n < pool->threads; n++) {
        uint64_t first = count * n / pool->threads, end = count * (n + 1) / pool->threads;
        atomic_store_explicit(&pool->workers[n].queue, end << 32 | first, memory_order_release);
    }
    atomic_fetch_add(&pool->jobs_posted, 1);
    drain(pool->workers);
    for (unsigned spins = 0; atomic_load(&pool->unfinished);) spin(&spins);
}
