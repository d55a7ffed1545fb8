// Writing GGUF, and each way to read it.
#include "record.h"

static char bytes[200000];
static size_t n_bytes;

// clang-format off
#define NUMBERS(X) \
    X(u8, 200) X(i8, -100) X(u16, 60000) X(i16, -30000) X(u32, 4000000000) X(i32, -7) \
    X(u64, 1ull << 40) X(i64, -(1ll << 40)) X(f32, 0.1f) X(f64, 1e30) X(bool_, true)
// clang-format on
#define gguf_set_val_bool_ gguf_set_val_bool // `bool` is a macro
#define gguf_get_val_bool_ gguf_get_val_bool

static struct gguf_context *with_everything(void) {
    struct gguf_context *keys = gguf_init_empty(), *file = gguf_init_empty();
#define SET(type, value) gguf_set_val_##type(keys, #type, value);
    NUMBERS(SET)
    gguf_set_val_str(keys, "text", "naïve"), gguf_set_val_str(keys, "removed", "");
    gguf_set_arr_data(keys, "floats", GGUF_TYPE_FLOAT32, X(20000)->data, 20000); // longer than a first read
    gguf_set_arr_str(keys, "words", (const char *[]){"one", "", "three"}, 3);
    gguf_set_kv(file, keys), gguf_free(keys), SAY(gguf_remove_key(file, "removed")),
        SAY(gguf_remove_key(file, "removed"));
    gguf_add_tensor(file, ggml_set_name(X(64, 3), "retyped")),
        gguf_add_tensor(file, ggml_set_name(R(F16, 5, 3, 2), "halves"));
    gguf_set_tensor_type(file, "retyped", GGML_TYPE_Q4_0),
        gguf_set_tensor_data(file, "retyped", R(GGML_TYPE_Q4_0, 64, 3)->data);
    return file;
}

static void describe(struct gguf_context *file, struct ggml_context **tensors) {
    SAY(gguf_get_version(file)), SAY(gguf_get_alignment(file)), SAY(gguf_get_data_offset(file)),
        SAY(gguf_find_key(file, "none"));
    for (int i = 0; i < gguf_get_n_kv(file); i++)
        SAY(gguf_get_key(file, i)), SAY(gguf_type_name(gguf_get_kv_type(file, i)));
#define GET(type, value) SAY(gguf_get_val_##type(file, gguf_find_key(file, #type)));
    NUMBERS(GET)
    int64_t floats = gguf_find_key(file, "floats"), words = gguf_find_key(file, "words");
    SAY(gguf_get_val_str(file, gguf_find_key(file, "text"))), SAY(*(const uint8_t *)gguf_get_val_data(file, 0));
    SAY(gguf_get_arr_type(file, floats)), SAY(gguf_get_arr_n(file, floats)),
        SAY(((const float *)gguf_get_arr_data(file, floats))[19999]);
    SAY(gguf_get_arr_str(file, words, 2)), SAY(gguf_find_tensor(file, "halves")), SAY(gguf_find_tensor(file, "none"));
    for (int i = 0; i < gguf_get_n_tensors(file); i++) {
        SAY(gguf_get_tensor_offset(file, i)), SAY(gguf_get_tensor_size(file, i)), SAY(gguf_get_tensor_type(file, i));
        SAY(gguf_get_tensor_ne(file, i)[2]), SHOW(EXACT, ggml_get_tensor(*tensors, gguf_get_tensor_name(file, i)));
    }
    gguf_free(file), ggml_free(*tensors);
}

static size_t read_bytes(void *user_data, void *output, uint64_t offset, size_t size) {
    GGML_ASSERT(size <= 1000 && offset + size <= n_bytes);
    memcpy(output, (char *)user_data + offset, size);
    return size;
}

static uint32_t hash(const char *data, size_t size) {
    uint32_t sum = 0;
    while (size--) sum = sum * 31 + (uint8_t)*data++;
    return sum;
}

static void write_and_read(void) {
    struct gguf_context *file = with_everything();
    gguf_get_meta_data(file, bytes), SAY(gguf_get_meta_size(file)), SAY(hash(bytes, gguf_get_meta_size(file)));
    SAY(gguf_write_to_file(file, "whole.gguf", false));
    FILE *inside = fopen("inside.bin", "w+b");
    fseek(inside, 64, SEEK_SET), SAY(gguf_write_to_file_ptr(file, inside, false)), gguf_free(file);
    fseek(inside, 64, SEEK_SET), n_bytes = fread(bytes, 1, sizeof bytes, inside), SAY(hash(bytes, n_bytes));

    struct ggml_context *tensors;
    struct gguf_init_params params = {false, &tensors};
    describe(gguf_init_from_file("whole.gguf", params), &tensors);
    describe(gguf_init_from_buffer(bytes, n_bytes, params), &tensors);
    describe(gguf_init_from_callback(read_bytes, bytes, 1000, n_bytes, params), &tensors);
    fseek(inside, 64, SEEK_SET), describe(gguf_init_from_file_ptr(inside, params), &tensors), fclose(inside);
    SAY(!gguf_init_from_buffer(bytes, 500, params)),
        SAY(!gguf_init_from_callback(read_bytes, bytes, 1000, n_bytes - 100, params));
}

void files(void) { CASE("GGUF") write_and_read(); }
