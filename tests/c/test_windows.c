// Mapping and replacing files on Windows. It needs only src/platform/ and src/error.c, and runs in an empty folder.
#include "check.h"
#include "platform.h"
#include "platform/win32.h"

#include <errno.h>

static const char *const NAME = "\u6a21\u578b \u0416.gguf"; // in no one code page
static const wchar_t *const WIDE_NAME = L"\u6a21\u578b \u0416.gguf";

static bool write_text(FILE *file, const void *text) { return fputs(text, file) >= 0; }

static bool holds(const char *path, const char *text) {
    struct ggml_mapping mapping;
    bool ok =
        ggml_map_file(path, &mapping) && mapping.size == strlen(text) && !memcmp(mapping.data, text, mapping.size);
    ggml_unmap_file(&mapping);
    return ok;
}

static int count_files(void) {
    WIN32_FIND_DATAW found;
    HANDLE listing = FindFirstFileW(L"*", &found);
    int count = 0;
    do count += !(found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY);
    while (FindNextFileW(listing, &found));
    FindClose(listing);
    return count;
}

static void test_a_mapped_file_is_replaced(void) {
    struct ggml_mapping first, second;
    CHECK(ggml_replace_file(NAME, write_text, "one\n") && ggml_map_file(NAME, &first));
    CHECK(ggml_replace_file(NAME, write_text, "two\n") && ggml_map_file(NAME, &second));
    CHECK(ggml_replace_file(NAME, write_text, "three\n") && holds(NAME, "three\n"));
    CHECK(!memcmp(first.data, "one\n", 4) && !memcmp(second.data, "two\n", 4));
    ggml_unmap_file(&first), ggml_unmap_file(&second);
    CHECK(DeleteFileW(WIDE_NAME) && count_files() == 0);
}

static bool write_after_another_writer(FILE *file, const void *text) {
    return ggml_replace_file(NAME, write_text, "inner") && count_files() == 2 && write_text(file, text);
}

static void test_only_abandoned_files_are_swept(void) {
    char abandoned[64];
    snprintf(abandoned, sizeof abandoned, "%s.3.ggml-part", NAME);
    CHECK(!fclose(ggml_fopen(abandoned, "wb")));
    CHECK(ggml_replace_file(NAME, write_after_another_writer, "outer") && holds(NAME, "outer"));
    CHECK(DeleteFileW(WIDE_NAME) && count_files() == 0);
}

static void test_a_failure_leaves_the_old_file(void) {
    CHECK(ggml_replace_file(NAME, write_text, "old"));
    FILE *in_use = ggml_fopen(NAME, "rb");
    CHECK(!ggml_replace_file(NAME, write_text, "new") && ggml_last_error_errno() == EACCES && !fclose(in_use));
    CHECK(SetFileAttributesW(WIDE_NAME, FILE_ATTRIBUTE_READONLY) && !ggml_replace_file(NAME, write_text, "new"));
    CHECK(holds(NAME, "old") && SetFileAttributesW(WIDE_NAME, FILE_ATTRIBUTE_NORMAL) && DeleteFileW(WIDE_NAME));
    CHECK(!ggml_replace_file("model:q4.gguf", write_text, "new") && count_files() == 0);
    CHECK(ggml_replace_file("NUL", write_text, "new") && count_files() == 0);
}

static void test_writes_to_a_mapping_stay_private(void) {
    struct ggml_mapping mapping;
    CHECK(ggml_replace_file(NAME, write_text, "old") && ggml_map_file(NAME, &mapping) && ggml_make_writable(&mapping));
    mapping.data[0] = 'O';
    CHECK(holds(NAME, "old") && mapping.data[0] == 'O');
    ggml_unmap_file(&mapping);
    CHECK(DeleteFileW(WIDE_NAME));
}

int main(void) {
    test_a_mapped_file_is_replaced();
    test_only_abandoned_files_are_swept();
    test_a_failure_leaves_the_old_file();
    test_writes_to_a_mapping_stay_private();
}
