// A relaxation solver, a task-parallel sort and a wavefront, with each way of sharing work and of locking.
#include <assert.h>
#include <omp.h>
#include <stdlib.h>

#include "planted.h"

enum { SIDE = 48, COUNT = 4000, TILES = 8 };
static double grid[2][SIDE][SIDE];
static int numbers[COUNT], tiles[TILES][TILES], mine;
#pragma omp threadprivate(mine)

static void relax(void) {
    double change = 0;
    grid[0][0][SIDE / 2] = grid[1][0][SIDE / 2] = 100;
#pragma omp parallel
    for (int step = 0; step < 20; step++) {
        double(*from)[SIDE] = grid[step % 2], (*to)[SIDE] = grid[1 - step % 2];
#pragma omp for schedule(dynamic, 2) reduction(+ : change)
        for (int y = 1; y < SIDE - 1; y++)
            for (int x = 1; x < SIDE - 1; x++) {
                to[y][x] = (from[y - 1][x] + from[y + 1][x] + from[y][x - 1] + from[y][x + 1]) / 4;
                change += to[y][x] - from[y][x];
            }
#pragma omp single copyprivate(mine)
        mine = step;
        assert(mine == step);
    }
    assert(change > 0);
}

static void sort(int *from, int count) {
    if (count < 2)
        return;
    int low = 0;
    for (int i = 0; i < count; i++)
        if (from[i] <= from[count - 1]) {
            int moved = from[i];
            from[i] = from[low], from[low++] = moved;
        }
#pragma omp task if (count > 40)
    sort(from, low - 1);
#pragma omp task if (count > 40)
    sort(from + low, count - low);
#pragma omp taskwait
}

static void tasks(void) {
    long sum = 0;
#pragma omp parallel
#pragma omp single
    {
#pragma omp taskloop grainsize(100)
        for (int i = 0; i < COUNT; i++)
            numbers[i] = i * 7919 % 10007;
        sort(numbers, COUNT);
#pragma omp taskgroup task_reduction(+ : sum)
        for (int y = 1; y < TILES; y++)
            for (int x = 1; x < TILES; x++) {
#pragma omp task depend(in : tiles[y - 1][x], tiles[y][x - 1]) depend(out : tiles[y][x]) in_reduction(+ : sum)
                {
                    usleep(100);
                    sum += tiles[y][x] = tiles[y - 1][x] + tiles[y][x - 1] + 1;
                }
            }
    }
    assert(sum > 0 && numbers[0] <= numbers[COUNT / 2]);
}

static void locks(void) {
    int counts[6] = {0}, bins[8] = {0}, order[64], next = 0;
    omp_lock_t lock;
    omp_nest_lock_t nest;
    omp_init_lock(&lock), omp_init_nest_lock(&nest);
#pragma omp parallel
    {
#pragma omp for schedule(guided) nowait reduction(+ : bins[ : 8])
        for (int i = 0; i < 400; i++) {
            bins[numbers[i] % 8]++;
#pragma omp critical(first)
            counts[0]++, usleep(i % 50 == 0);
#pragma omp atomic
            counts[1]++;
            omp_set_lock(&lock), counts[2]++, omp_unset_lock(&lock);
            omp_set_nest_lock(&nest), counts[3]++, omp_unset_nest_lock(&nest);
        }
#pragma omp for schedule(dynamic) ordered
        for (int i = 0; i < 64; i++) {
#pragma omp ordered
            order[next++] = i;
        }
#pragma omp sections
        {
#pragma omp section
            counts[4] = counts[0] + order[63];
#pragma omp section
#pragma omp parallel for num_threads(2) reduction(+ : counts[5])
            for (int i = 0; i < 8; i++)
                counts[5] += bins[i];
        }
    }
    omp_destroy_lock(&lock), omp_destroy_nest_lock(&nest);
    assert(counts[4] == 463 && counts[5] == 400 && counts[1] + counts[2] + counts[3] == 1200);
}

int main(int count, char **arguments) {
    omp_set_max_active_levels(2);
    for (int threads = 3; threads <= 6; threads += 3) {
        omp_set_num_threads(threads);
        relax(), tasks(), locks();
    }
    if (count > 1) {
#pragma omp parallel for schedule(dynamic)
        for (int i = 0; i < 2; i++)
            i == 0 ? planted_store() : (void)planted_load();
    }
}
