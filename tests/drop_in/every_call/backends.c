// Devices, buffers, allocators and the scheduler.
#include "record.h"

static void devices(void) {
    ggml_backend_load_all(), ggml_backend_load_all_from_path(NULL);
    ggml_backend_reg_t reg = ggml_backend_cpu_reg();
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(reg, 0);
    ggml_backend_buffer_type_t buft = ggml_backend_dev_buffer_type(device);
    SAY(ggml_backend_reg_name(reg)), SAY(ggml_backend_reg_by_name("CPU") == reg), SAY(ggml_backend_reg_dev_count(reg));
    SAY(ggml_backend_reg_get(ggml_backend_reg_count() - 1) == reg);
    SAY(ggml_backend_dev_get(ggml_backend_dev_count() - 1) == device);
    SAY(ggml_backend_reg_get_proc_address(reg, "ggml_backend_set_n_threads") != NULL),
        SAY(!ggml_backend_reg_get_proc_address(reg, "none"));
    SAY(ggml_backend_dev_by_name("CPU") == device),
        SAY(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU) == device);
    SAY(ggml_backend_dev_name(device)), SAY(ggml_backend_dev_type(device)),
        SAY(ggml_backend_dev_backend_reg(device) == reg);
    SAY(buft == ggml_backend_cpu_buffer_type()), SAY(ggml_backend_dev_supports_buft(device, buft));
    SAY(!ggml_backend_dev_host_buffer_type(device)), SAY(!ggml_backend_buft_get_device(buft));
    struct ggml_backend_dev_props props;
    size_t free_bytes, total_bytes;
    ggml_backend_dev_get_props(device, &props), ggml_backend_dev_memory(device, &free_bytes, &total_bytes);
    SAY(props.name), SAY(!strcmp(props.description, ggml_backend_dev_description(device))), SAY(props.device_id);
    SAY(props.memory_total == total_bytes && free_bytes <= total_bytes && total_bytes);
    SAY(props.caps.async), SAY(props.caps.host_buffer), SAY(props.caps.buffer_from_host_ptr), SAY(props.caps.events),
        SAY(props.caps.mmap_support);

    tensor *node = ggml_mul_mat(ctx, X(4, 4), X(4, 4));
    SAY(ggml_backend_dev_supports_op(device, node)), SAY(ggml_backend_dev_offload_op(device, node));
    ggml_backend_t all[] = {ggml_backend_cpu_init(), ggml_backend_dev_init(device, NULL),
                            ggml_backend_init_by_name("CPU", NULL),
                            ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL)};
    for (size_t i = COUNT(all); i--;) {
        ggml_backend_t cpu = all[i];
        SAY(ggml_backend_name(cpu)), SAY(ggml_backend_is_cpu(cpu)), SAY(ggml_backend_get_device(cpu) == device);
        SAY(ggml_backend_get_default_buffer_type(cpu) == buft), SAY(ggml_backend_supports_buft(cpu, buft));
        SAY(ggml_backend_get_alignment(cpu) % 32), SAY(ggml_backend_get_max_size(cpu));
        SAY(ggml_backend_supports_op(cpu, node)), SAY(ggml_backend_offload_op(cpu, node));
        SAY(ggml_guid_matches(ggml_backend_guid(cpu), ggml_backend_guid(all[0])));
        ggml_backend_free(cpu);
    }
    ggml_backend_t best = ggml_backend_init_best();
    ggml_backend_event_t event = ggml_backend_event_new(device);
    SAY(best != NULL), SAY(!event), SAY(ggml_backend_meta_split_axis_name(GGML_BACKEND_SPLIT_AXIS_MIRRORED));
    if (is_ours) {
        ggml_backend_event_record(event, best), ggml_backend_event_wait(best, event),
            ggml_backend_event_synchronize(event);
        ggml_backend_register(reg), ggml_backend_device_register(device), ggml_backend_unload(reg);
    }
    OWN(ggml_backend_reg_by_name("CPU") == reg);
    OWN(!ggml_backend_load("libother.so") && !ggml_backend_meta_device(&device, 1, NULL, NULL));
    ggml_backend_event_free(event), ggml_backend_free(best);
}

static void buffers(ggml_backend_t cpu, struct ggml_context *own) {
    ggml_backend_buffer_type_t buft = ggml_backend_cpu_buffer_type();
    tensor *a = ggml_new_tensor_2d(own, F32, 16, 4), *b = ggml_dup_tensor(own, a), *row = ggml_view_1d(own, a, 16, 64);
    SAY(ggml_backend_buft_name(buft)), SAY(ggml_backend_buft_is_host(buft)),
        SAY(ggml_backend_buft_get_alignment(buft) % 32);
    SAY(ggml_backend_buft_get_max_size(buft)), SAY(ggml_backend_buft_get_alloc_size(buft, a));
    SAY(ggml_backend_buft_get_alloc_size_n(buft, (tensor *[]){a, b, row}, 3)),
        SAY(ggml_backend_alloc_ctx_tensors_from_buft_size(own, buft));
    ggml_backend_buffer_t buffer = ggml_backend_alloc_buffer(cpu, 1024);
    SAY(ggml_backend_buffer_name(buffer)), SAY(ggml_backend_buffer_get_size(buffer)),
        SAY(ggml_backend_buffer_is_host(buffer));
    SAY(ggml_backend_buffer_get_alignment(buffer) % 32), SAY(ggml_backend_buffer_get_max_size(buffer));
    SAY(ggml_backend_buffer_get_type(buffer) == buft), SAY(ggml_backend_buffer_get_usage(buffer)),
        SAY(ggml_backend_buffer_get_alloc_size(buffer, a));
    struct ggml_tallocr allocator = ggml_tallocr_new(buffer);
    char *base = ggml_backend_buffer_get_base(buffer);
    SAY(ggml_tallocr_alloc(&allocator, a)), SAY(ggml_backend_tensor_alloc(buffer, b, base + 512));
    SAY(ggml_backend_view_init(row)), SAY((char *)row->data - base), SAY(ggml_backend_buffer_init_tensor(buffer, a));
    ggml_backend_buffer_clear(buffer, 0), ggml_backend_buffer_reset(buffer);

    tensor *source = X(64), *out = ggml_set_zero(X(64));
    size_t offsets[] = {8, 100}, sizes[] = {12, 40}, places[] = {0, 16};
    ggml_backend_tensor_set_async(cpu, a, source->data, 16, 32), ggml_backend_tensor_memset(row, 0x40, 4, 8);
    ggml_backend_tensor_set_2d(a, source->data, 128, 8, 3, 24, 12),
        ggml_backend_tensor_set_2d_async(cpu, b, source->data, 4, 4, 5, 16, 8);
    ggml_backend_tensor_set_n((tensor *[]){a, b}, source->data, offsets, sizes, places, 2);
    ggml_backend_synchronize(cpu), SHOW(EXACT, a), SHOW(EXACT, b);
    ggml_backend_tensor_get(a, out->data, 4, 200), SHOW(EXACT, out);
    ggml_backend_tensor_get_async(cpu, b, out->data, 0, 64), SHOW(EXACT, out);
    ggml_backend_tensor_get_2d(a, out->data, 8, 8, 4, 40, 12), SHOW(EXACT, out);
    ggml_backend_tensor_get_2d_async(cpu, b, out->data, 4, 4, 5, 16, 20), SHOW(EXACT, out);
    ggml_backend_tensor_get_n((const tensor *[]){b, a}, out->data, offsets, sizes, places, 2), SHOW(EXACT, out);

    tensor *copies[] = {ggml_dup_tensor(own, a), ggml_dup_tensor(own, a), ggml_dup_tensor(own, a)};
    ggml_backend_buffer_t second = ggml_backend_buft_alloc_buffer_n(buft, copies, 3);
    ggml_backend_tensor_copy(a, copies[0]), ggml_backend_tensor_copy_async(cpu, cpu, b, copies[1]);
    ggml_backend_tensor_copy_n((const tensor *[]){copies[0]}, &copies[2], 1), SHOW(EXACT, copies[1]),
        SHOW(EXACT, copies[2]);
    ggml_backend_buffer_t others[] = {
        ggml_backend_buft_alloc_buffer(buft, 0), ggml_backend_cpu_buffer_from_ptr(base, 64),
        ggml_backend_dev_buffer_from_host_ptr(ggml_backend_get_device(cpu), base, 128, 128), second, buffer};
    for (size_t i = 0; i < COUNT(others); i++)
        SAY(ggml_backend_buffer_get_size(others[i])), ggml_backend_buffer_free(others[i]);
}

struct network {
    ggml_backend_buffer_t buffer;
    tensor *weights, *x, *hidden, *y;
    struct ggml_cgraph *graph;
};

static struct network new_network(ggml_backend_t cpu, struct ggml_context *own, int n_columns) {
    struct network net = {.weights = ggml_new_tensor_2d(own, GGML_TYPE_Q4_0, 64, 48)};
    net.buffer = ggml_backend_buft_alloc_buffer_n(ggml_backend_get_default_buffer_type(cpu), &net.weights, 1);
    ggml_backend_buffer_set_usage(net.buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS), fill(net.weights);
    net.x = ggml_new_tensor_2d(own, F32, 64, n_columns), ggml_set_input(net.x);
    net.hidden = ggml_mul_mat(own, net.weights, net.x);
    net.y = ggml_scale(own, ggml_relu(own, net.hidden), 2), ggml_set_output(net.y);
    ggml_build_forward_expand(net.graph = ggml_new_graph(own), net.y);
    return net;
}

static bool show_pair(int index, tensor *first, tensor *second, void *user_data) {
    GGML_UNUSED(user_data), SAY(index), SAY(first->data != second->data), SHOW(PRODUCT, second);
    return true;
}

static bool at_once(void *user_data) { return !user_data; }

static void one_backend(ggml_backend_t cpu, struct ggml_context *own) {
    struct network net = new_network(cpu, own, 3);
    tensor *guard = ggml_new_tensor_1d(own, F32, 5);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(own, cpu);
    fill(guard);
    fill(net.x), SAY(ggml_backend_graph_compute(cpu, net.graph)), SHOW(PRODUCT, net.y);

    // Each way to write weights reaches their packed copy.
    fill(net.weights), SAY(ggml_backend_graph_compute_async(cpu, net.graph)), SHOW(PRODUCT, net.y);
    ggml_backend_graph_plan_t plan = ggml_backend_graph_plan_create(cpu, net.graph);
    ggml_backend_tensor_memset(net.weights, 0, 0, 9 * net.weights->nb[1]);
    SAY(ggml_backend_graph_plan_compute(cpu, plan)), SHOW(PRODUCT, net.y);
    computed(ggml_cpy(ctx, R(GGML_TYPE_Q4_0, 64, 48), net.weights));
    ggml_backend_graph_plan_compute(cpu, plan), SHOW(PRODUCT, net.y);
    ggml_backend_buffer_clear(net.buffer, 0), ggml_backend_graph_plan_compute(cpu, plan), SHOW(EXACT, net.y);
    ggml_backend_graph_plan_free(cpu, plan), fill(net.weights);

    ggml_backend_t other = ggml_backend_cpu_init();
    ggml_backend_cpu_set_use_ref(other, true);
    struct ggml_backend_graph_copy copy = ggml_backend_graph_copy(other, net.graph);
    ggml_backend_graph_compute(other, copy.graph), SHOW(PRODUCT, ggml_graph_node(copy.graph, -1));
    ggml_backend_graph_copy_free(copy);
    SAY(ggml_backend_compare_graph_backend(cpu, other, net.graph, show_pair, NULL, NULL, 0));
    SAY(ggml_backend_compare_graph_backend(cpu, other, net.graph, show_pair, NULL, (const tensor *[]){net.y}, 1));
    ggml_graph_add_node(net.graph, guard); // test-backend-ops looks for stray writes in such leaves
    SAY(ggml_backend_compare_graph_backend(cpu, other, net.graph, show_pair, NULL, NULL, 0));
    ggml_backend_cpu_set_abort_callback(other, at_once, NULL), SAY(ggml_backend_graph_compute(other, net.graph));
    ggml_backend_free(other), ggml_backend_buffer_free(buffer), ggml_backend_buffer_free(net.buffer);
}

static void allocators(ggml_backend_t cpu, struct ggml_context *own) {
    ggml_backend_buffer_type_t bufts[] = {ggml_backend_cpu_buffer_type(), ggml_backend_cpu_buffer_type()};
    for (int count = 1; count <= 2; count++) {
        struct network net = new_network(cpu, own, 5);
        ggml_gallocr_t allocator = count == 1 ? ggml_gallocr_new(bufts[0]) : ggml_gallocr_new_n(bufts, 2);
        int node_ids[] = {count - 1, 0, 0}, leaf_ids[] = {0, 0};
        size_t sizes[2] = {0};
        ggml_gallocr_t measuring = ggml_gallocr_new_n(bufts, count);
        ggml_gallocr_reserve_n_size(measuring, net.graph, node_ids, leaf_ids, sizes), ggml_gallocr_free(measuring);
        SAY(count == 1 ? ggml_gallocr_reserve(allocator, net.graph)
                       : ggml_gallocr_reserve_n(allocator, net.graph, node_ids, leaf_ids));
        SAY(sizes[0] == ggml_gallocr_get_buffer_size(allocator, 0)),
            SAY(ggml_gallocr_alloc_graph(allocator, net.graph));
        fill(net.x), ggml_backend_graph_compute(cpu, net.graph), SHOW(PRODUCT, net.y);
        ggml_gallocr_free(allocator), ggml_backend_buffer_free(net.buffer);
    }
    tensor *t = ggml_new_tensor_1d(own, F32, 64);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors_from_buft(own, bufts[0]);
    SAY(t->buffer == buffer), ggml_backend_buffer_free(buffer);
}

static bool observe(tensor *node, bool ask, void *last) {
    SAY(node->name), SAY(ask);
    if (!ask) SHOW(PRODUCT, node);
    return ask ? node->op != GGML_OP_UNARY : node != last;
}

static void count_growth(ggml_backend_sched_t sched, struct ggml_cgraph *graph, bool backends_changed,
                         bool size_changed, void *count) {
    GGML_UNUSED(sched), GGML_UNUSED(graph), GGML_UNUSED(backends_changed), *(int *)count += !size_changed;
}

static void the_scheduler(ggml_backend_t cpu, struct ggml_context *own) {
    ggml_backend_sched_t sched = ggml_backend_sched_new(&cpu, NULL, 1, GGML_DEFAULT_GRAPH_SIZE, false, true);
    struct network small = new_network(cpu, own, 2), measured = new_network(cpu, own, 4),
                   large = new_network(cpu, own, 40);
    struct ggml_threadpool_params params = ggml_threadpool_params_default(2);
    ggml_threadpool_t pool = ggml_threadpool_new(&params);
    int n_growths = 0;
    size_t size = 0;
    SAY(ggml_backend_sched_get_n_backends(sched)), SAY(ggml_backend_sched_get_backend(sched, 0) == cpu),
        SAY(ggml_backend_sched_get_n_copies(sched));
    SAY(ggml_backend_sched_get_buffer_type(sched, cpu) == ggml_backend_cpu_buffer_type());
    ggml_backend_sched_split_graph(sched, measured.graph), SAY(ggml_backend_sched_get_n_splits(sched));
    ggml_backend_sched_reserve_size(sched, measured.graph, &size), ggml_backend_sched_reset(sched);
    SAY(ggml_backend_sched_reserve(sched, measured.graph)), SAY(size == ggml_backend_sched_get_buffer_size(sched, cpu));
    ggml_backend_sched_set_realloc_callback(sched, count_growth, &n_growths),
        ggml_backend_sched_set_copy_callback(sched, NULL, NULL);

    ggml_backend_sched_set_tensor_backend(sched, small.y, cpu), SAY(ggml_backend_sched_alloc_graph(sched, small.graph));
    SAY(ggml_backend_sched_get_tensor_backend(sched, small.x) == cpu),
        SAY(ggml_backend_sched_get_tensor_backend(sched, small.y) == cpu);
    fill(small.x), SAY(ggml_backend_sched_graph_compute(sched, small.graph)), SHOW(PRODUCT, small.y), SAY(n_growths);
    ggml_backend_cpu_set_n_threads(cpu, 5), fill(small.weights), fill(small.x);
    SAY(ggml_backend_sched_graph_compute_async(sched, small.graph)), ggml_backend_sched_synchronize(sched),
        SHOW(PRODUCT, small.y);

    ggml_backend_sched_reset(sched), ggml_backend_sched_alloc_graph(sched, large.graph), OWN(n_growths == 1);
    ggml_backend_cpu_set_n_threads(cpu, 2), ggml_backend_cpu_set_threadpool(cpu, pool);
    ggml_backend_sched_set_eval_callback(sched, observe, NULL), fill(large.x);
    SAY(ggml_backend_sched_graph_compute(sched, large.graph)), SHOW(PRODUCT, large.y);
    ggml_backend_sched_set_eval_callback(sched, observe, large.hidden), fill(large.x);
    SAY(ggml_backend_sched_graph_compute(sched, large.graph));
    ggml_backend_cpu_set_threadpool(cpu, NULL), ggml_threadpool_free(pool), ggml_backend_sched_free(sched);
    ggml_backend_buffer_free(small.buffer), ggml_backend_buffer_free(measured.buffer),
        ggml_backend_buffer_free(large.buffer);
}

static void on_the_cpu(void (*use)(ggml_backend_t cpu, struct ggml_context *own)) {
    ggml_backend_t cpu = ggml_backend_cpu_init();
    struct ggml_context *own = context_without_memory();
    use(cpu, own);
    ggml_free(own), ggml_backend_free(cpu);
}

void backends(void) {
    CASE("devices") devices();
    CASE("buffers") on_the_cpu(buffers);
    CASE("one backend") on_the_cpu(one_backend);
    CASE("allocators") on_the_cpu(allocators);
    CASE("the scheduler") on_the_cpu(the_scheduler);
}
