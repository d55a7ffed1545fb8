// ggml-opt.h, on a linear classifier.
#include "record.h"

enum { WIDTH = 6, CLASSES = 3, BATCH = 4, DATA = 32 };

struct model {
    ggml_backend_t cpu;
    ggml_backend_sched_t sched;
    struct ggml_context *fixed, *compute;
    ggml_backend_buffer_t buffer;
    tensor *weights, *inputs, *outputs;
    ggml_opt_dataset_t dataset;
};

static struct model new_model(bool has_labels) {
    struct model m = {
        .cpu = ggml_backend_cpu_init(), .fixed = context_without_memory(), .compute = context_without_memory()};
    m.sched = ggml_backend_sched_new(&m.cpu, NULL, 1, GGML_DEFAULT_GRAPH_SIZE, false, true);
    m.weights = ggml_new_tensor_2d(m.fixed, F32, WIDTH, CLASSES),
    m.inputs = ggml_new_tensor_2d(m.fixed, F32, WIDTH, BATCH);
    m.buffer = ggml_backend_alloc_ctx_tensors(m.fixed, m.cpu);
    ggml_set_param(m.weights), fill(m.weights);
    m.outputs = ggml_mul_mat(m.compute, m.weights, m.inputs);
    m.dataset = ggml_opt_dataset_init(F32, F32, WIDTH, has_labels ? CLASSES : 0, DATA, 2);
    fill(ggml_opt_dataset_data(m.dataset));
    if (has_labels)
        memcpy(ggml_opt_dataset_labels(m.dataset)->data, computed(ggml_soft_max(ctx, X(CLASSES, DATA)))->data,
               sizeof(float[DATA][CLASSES]));
    return m;
}

static void free_model(struct model m) {
    ggml_opt_dataset_free(m.dataset), ggml_backend_sched_free(m.sched), ggml_backend_buffer_free(m.buffer);
    ggml_free(m.fixed), ggml_free(m.compute), ggml_backend_free(m.cpu);
}

static void describe(ggml_opt_result_t result, bool has_predictions) {
    int64_t count;
    double loss, loss_error, accuracy, accuracy_error;
    ggml_opt_result_ndata(result, &count), ggml_opt_result_loss(result, &loss, &loss_error);
    ggml_opt_result_accuracy(result, &accuracy, &accuracy_error);
    SAY(count), SAY(loss), SAY(accuracy), SAY(accuracy_error);
    record_numbers("loss_error", PRODUCT, "", &(float){(float)loss_error}, 1); // a difference of large sums
    tensor *predictions = INDICES(1, DATA);
    if (has_predictions) ggml_opt_result_pred(result, predictions->data), SHOW(EXACT, predictions);
    ggml_opt_result_reset(result);
}

static void show_progress(bool train, ggml_opt_context_t opt, ggml_opt_dataset_t dataset, ggml_opt_result_t result,
                          int64_t n_done, int64_t n_batches, int64_t start_us) {
    SAY(train), SAY(n_done), SAY(n_batches), SHOW(USUAL, ggml_opt_loss(opt));
    if (n_done == n_batches)
        ggml_opt_epoch_callback_progress_bar(train, opt, dataset, result, n_done, n_batches, start_us);
}

static struct ggml_opt_optimizer_params rates = {.adamw = {0.1f, 0.8f, 0.9f, 1e-6f, 0.1f}, .sgd = {0.1f, 0.1f}};

static void epochs(enum ggml_opt_loss_type loss, enum ggml_opt_optimizer_type optimizer, int period) {
    struct model m = new_model(loss >= GGML_OPT_LOSS_TYPE_CROSS_ENTROPY);
    struct ggml_opt_params params = ggml_opt_default_params(m.sched, loss);
    SAY(params.build_type), SAY(params.opt_period), SAY(params.optimizer),
        SAY(params.get_opt_pars == ggml_opt_get_default_optimizer_params);
    params.ctx_compute = m.compute, params.inputs = m.inputs, params.outputs = m.outputs;
    params.optimizer = optimizer, params.opt_period = period;
    params.get_opt_pars = ggml_opt_get_constant_optimizer_params, params.get_opt_pars_ud = &rates;
    ggml_opt_context_t opt = ggml_opt_init(params);
    SAY(ggml_opt_static_graphs(opt)), SAY(ggml_opt_optimizer_name(ggml_opt_context_optimizer_type(opt)));
    SAY(ggml_opt_inputs(opt) == m.inputs), SAY(ggml_opt_outputs(opt) == m.outputs);
    SAY(!ggml_opt_labels(opt)), SAY(!ggml_opt_pred(opt)), SAY(!ggml_opt_ncorrect(opt));
    ggml_opt_result_t trained = ggml_opt_result_init(), checked = ggml_opt_result_init();
    for (int epoch = 0; epoch < 2; epoch++) {
        ggml_opt_epoch(opt, m.dataset, trained, checked, 24, show_progress, NULL);
        describe(trained, ggml_opt_pred(opt)), describe(checked, ggml_opt_pred(opt)), SHOW(USUAL, m.weights);
        ggml_opt_reset(opt, true);
    }
    ggml_opt_result_free(trained), ggml_opt_result_free(checked), ggml_opt_free(opt), free_model(m);
}

static void a_graph_for_each_batch(void) {
    struct model m = new_model(true);
    struct ggml_opt_params params = ggml_opt_default_params(m.sched, GGML_OPT_LOSS_TYPE_CROSS_ENTROPY);
    params.opt_period = 3;
    ggml_opt_context_t opt = ggml_opt_init(params);
    for (int batch = 0; batch < 3; batch++) {
        struct ggml_context *own = context_without_memory();
        struct ggml_cgraph *graph = ggml_new_graph_custom(own, 200, true);
        tensor *outputs = ggml_mul_mat(own, m.weights, m.inputs);
        ggml_build_forward_expand(graph, outputs);
        ggml_opt_prepare_alloc(opt, own, graph, m.inputs, outputs), ggml_opt_alloc(opt, true);
        tensor *sum = batch == 2 ? ggml_opt_grad_acc(opt, m.weights) : NULL; // ggml knows it only before a step
        ggml_opt_dataset_get_batch(m.dataset, m.inputs, ggml_opt_labels(opt), batch), ggml_opt_eval(opt, NULL);
        if (sum) SHOW(USUAL, sum);
        SHOW(USUAL, m.weights), ggml_free(own);
    }

    // The two libraries shuffle differently, but both keep shards whole.
    float before[DATA][WIDTH], after[DATA][WIDTH], labels[DATA][CLASSES];
    ggml_opt_dataset_get_batch_host(m.dataset, before, sizeof before, labels, 0),
        ggml_opt_dataset_shuffle(opt, m.dataset, 16);
    ggml_opt_dataset_get_batch_host(m.dataset, after, sizeof after, labels, 0);
    int n_found = 0;
    for (int i = 0; i < 16; i += 2)
        for (int j = 0; j < 16; j += 2) n_found += !memcmp(before[i], after[j], 2 * sizeof *before);
    SAY(n_found), SAY(!memcmp(before, after, sizeof before / 2)),
        SAY(!memcmp(before[16], after[16], sizeof before / 2));
    SAY(ggml_opt_dataset_ndata(m.dataset)), ggml_opt_free(opt), free_model(m);
}

// One step for each epoch, so the order of the data does not matter.
static void fit(void) {
    struct model m = new_model(true);
    ggml_opt_fit(m.sched, m.compute, m.inputs, m.outputs, m.dataset, GGML_OPT_LOSS_TYPE_CROSS_ENTROPY,
                 GGML_OPT_OPTIMIZER_TYPE_ADAMW, ggml_opt_get_default_optimizer_params, 50, DATA, 0, true);
    SHOW(USUAL, m.weights), free_model(m);
}

void training(void) {
    for (N = GGML_OPT_LOSS_TYPE_MEAN; N <= GGML_OPT_LOSS_TYPE_MEAN_SQUARED_ERROR; N++)
        for (M = 0; M < 4; M++) CASE("epochs") epochs(N, M % 2, 1 + M / 2);
    CASE("a graph for each batch") a_graph_for_each_batch();
    CASE("fit") fit();
}
