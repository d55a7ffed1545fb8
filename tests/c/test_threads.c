// Several threads plan and compute over the same constants, each with workers of its own. It is meant for TSan.
#include "check.h"
#include "network.h"

#include <pthread.h>

enum { N_CALLERS = 3, N_ROUNDS = 2 };

static struct weights weights;

static void *call(void *results) {
    for (int round = 0; round < N_ROUNDS; round++) {
        ((float *)results)[round] = run_network(&weights, "CPU", 2 + round);
        ggml_constant_pin(weights.gate), ggml_constant_unpin(weights.gate);
    }
    return NULL;
}

int main(void) {
    pthread_t callers[N_CALLERS];
    float results[N_CALLERS][N_ROUNDS];
    CHECK(make_weights(&weights));
    for (int i = 0; i < N_CALLERS; i++) CHECK(!pthread_create(&callers[i], NULL, call, results[i]));
    for (int i = 0; i < N_CALLERS; i++) CHECK(!pthread_join(callers[i], NULL));
    float alone = run_network(&weights, "CPU", 1);
    for (int i = 0; i < N_CALLERS * N_ROUNDS; i++) CHECK(alone > 0 && results[i / N_ROUNDS][i % N_ROUNDS] == alone);
    ggml_free(weights.ctx);
    return 0;
}
