// Powers of a Markov chain's transition matrix, by a blocked product whose inner loop the compiler
// vectorises. Each thread computes a band of rows.
//
// bench: stresses = "vector loads and stores that revisit the same tiles"
// bench: group = "varied"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 4, N = 512, TILE = 128, PRODUCTS = 8 };

typedef float Row[N];

typedef struct {
    pthread_t thread;
    Row *a, *b, *product;
    int first, last;
} Band;

static void add_scaled(float *restrict sum, const float *restrict row, float factor) {
    for (int j = 0; j < TILE; j++)
        sum[j] += factor * row[j]; // RACE
}

static void *multiply(void *arg) {
    const Band *band = arg;
    Row *a = band->a, *b = band->b, *product = band->product;
    int first = band->first, last = band->last;
    memset(product + first, 0, (last - first) * sizeof(Row));
#ifdef PLANTED // Off by one: the band takes in its neighbour's first row.
    last += last < N;
#endif
    for (int k0 = 0; k0 < N; k0 += TILE)
        for (int j0 = 0; j0 < N; j0 += TILE)
            for (int i = first; i < last; i++)
                for (int k = k0; k < k0 + TILE; k++)
                    add_scaled(&product[i][j0], &b[k][j0], a[i][k]);
    return NULL;
}

int main(int argc, char **argv) {
    int products = PRODUCTS * (argc > 1 ? atoi(argv[1]) : 1);
    Row *step = malloc(N * sizeof(Row)), *power = malloc(N * sizeof(Row)), *next = malloc(N * sizeof(Row));
    unsigned seed = 1;
    for (int i = 0; i < N; i++) {
        float sum = 0;
        for (int j = 0; j < N; j++)
            sum += step[i][j] = i == j ? 500000 : 1 + rand_r(&seed) % 100;
        for (int j = 0; j < N; j++)
            power[i][j] = step[i][j] /= sum;
    }

    for (int p = 0; p < products; p++) {
        Band bands[THREADS];
        for (int i = 0; i < THREADS; i++) {
            bands[i] = (Band){0, power, step, next, N * i / THREADS, N * (i + 1) / THREADS};
            pthread_create(&bands[i].thread, NULL, multiply, &bands[i]);
        }
        for (int i = 0; i < THREADS; i++)
            pthread_join(bands[i].thread, NULL);
        Row *old = power;
        power = next;
        next = old;
    }

    double trace = 0;
    for (int i = 0; i < N; i++)
        trace += power[i][i];
    printf("trace %a\n", trace);
    free(step);
    free(power);
    free(next);
    return 0;
}
