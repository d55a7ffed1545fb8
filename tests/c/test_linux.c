// Reading /sys and /proc, on made-up trees in the folder that is given.
#include "check.h"
#include "platform/linux.h"

#include <sys/stat.h>

static char root[256];

static void begin(const char *folder, const char *machine) { snprintf(root, sizeof root, "%s/%s", folder, machine); }

static void put(const char *name, const char *text) {
    char path[512];
    snprintf(path, sizeof path, "%s%s", root, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') *slash = '\0', mkdir(path, 0700);
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && !fclose(file));
}

static void put_for_cpu(int cpu, const char *name, int value) {
    char path[128], text[32];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/%s", cpu, name);
    snprintf(text, sizeof text, "%d\n", value);
    put(path, text);
}

static struct linux_processors processors;

static int cores_among(int first, int last) {
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    for (int cpu = first; cpu <= last; cpu++) CPU_SET(cpu, &allowed);
    ggml_linux_read_processors(root, &processors);
    return ggml_linux_count_cores(&processors, &allowed);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    begin(argv[1], "unknown");
    CHECK(cores_among(0, 5) == 6 && processors.quota == GGML_MAX_N_THREADS);
    CHECK(ggml_linux_available_memory(root) == SIZE_MAX);

    begin(argv[1], "alder_lake"); // six cores of two threads, and eight slow ones
    put("/sys/devices/system/cpu/present", "0-19\n");
    put("/sys/devices/cpu_atom/cpus", "12,13-15,16-19\n");
    for (int cpu = 0; cpu < 20; cpu++) put_for_cpu(cpu, "topology/thread_siblings_list", cpu < 12 ? cpu / 2 * 2 : cpu);
    CHECK(cores_among(0, 19) == 6 && cores_among(8, 15) == 2 && cores_among(12, 19) == 8);

    begin(argv[1], "phone"); // four little cores, three big ones and a bigger one
    put("/sys/devices/system/cpu/present", "0-7\n");
    for (int cpu = 0; cpu < 8; cpu++) put_for_cpu(cpu, "cpu_capacity", cpu < 4 ? 325 : cpu < 7 ? 828 : 1024);
    CHECK(cores_among(0, 7) == 4 && cores_among(0, 2) == 3);

    begin(argv[1], "container");
    put("/proc/meminfo", "MemTotal: 9000 kB\nMemFree: 100 kB\nMemAvailable: 8000 kB\n");
    CHECK(ggml_linux_available_memory(root) == 8000 * 1024);
    put("/proc/self/cgroup", "0::/outer/inner\n");
    put("/sys/fs/cgroup/outer/inner/memory.max", "max\n");
    put("/sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
    put("/sys/fs/cgroup/outer/memory.max", "5000000\n");
    put("/sys/fs/cgroup/outer/memory.stat", "anon 1000000\nfile 3000000\n");
    put("/sys/fs/cgroup/outer/cpu.max", "250000 100000\n");
    CHECK(ggml_linux_available_memory(root) == 4000000);
    CHECK(cores_among(0, 7) == 8 && processors.quota == 3);
    puts("processors and memory are read rightly");
}
