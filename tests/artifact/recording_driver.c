// A libcuda that runs no kernel, but writes each launch to the file FAKE_LOG. It learns the params from the PTX.
// The words of FAKE_WORDS go into the fault buffer, and the address FAKE_HOST is not the GPU's.
#define cuModuleLoadDataEx replaced1
#define cuModuleGetFunction replaced2
#define cuLaunchKernelEx replaced3
#define cuMemcpyAsync replaced4
#define cuMemsetD8Async replaced5
#define cuStreamSynchronize replaced6
#define cuDeviceGetAttribute usual_attribute
#include "../runtime/fake_driver.c"
#undef cuModuleLoadDataEx
#undef cuModuleGetFunction
#undef cuLaunchKernelEx
#undef cuMemcpyAsync
#undef cuMemsetD8Async
#undef cuStreamSynchronize
#undef cuDeviceGetAttribute

enum { INVALID_CONTEXT = 201, INVALID_PTX = 218, NOT_FOUND = 500 };
#define IN_CONTEXT if (!contexts[depth]) return INVALID_CONTEXT

typedef struct { const char *entry; int most_shared; Handle context; } Function;
typedef struct { unsigned grid[3], block[3], shared; Handle stream; unsigned *attributes, count; } Config;

int waits;
SUCCEEDS(cuThreadExchangeStreamCaptureMode) SUCCEEDS(cuMemFreeHost)
int cuMemHostAlloc(void **block, size_t bytes) { *block = calloc(1, bytes); return 0; }
int cuCtxGetDevice(int *device) { *device = contexts[depth] - 10; return 0; }
int cuStreamSynchronize(void) { IN_CONTEXT; waits++; return setting("FAKE_SYNC_STATUS", 0); }
int cuStreamIsCapturing(Handle stream, int *status) { *status = 0; return 0; }
int cuMemcpyAsync(void *to, void *from, size_t bytes) { IN_CONTEXT; memcpy(to, from, bytes); return 0; }
int cuMemsetD8Async(void *to, int byte, size_t bytes) { IN_CONTEXT; memset(to, byte, bytes); return 0; }

int cuDeviceGetAttribute(int *value, int attribute) {
  enum { PAGEABLE_MEMORY_ACCESS = 88 };
  if (attribute != PAGEABLE_MEMORY_ACCESS) return usual_attribute(value, attribute);
  *value = setting("FAKE_PAGEABLE", 0);
  return 0;
}

int cuPointerGetAttribute(int *ordinal, int attribute, uint64_t address) {
  *ordinal = 0;
  return getenv("FAKE_HOST") && strtoull(getenv("FAKE_HOST"), NULL, 0) == address ? INVALID_VALUE : 0;
}

int cuModuleLoadDataEx(char **module, const char *code, unsigned count, int *options, void **values) {
  enum { ERROR_LOG_BUFFER = 5 };
  IN_CONTEXT;
  for (unsigned i = 0; i < count && getenv("FAKE_JIT_ERROR"); i++)
    if (options[i] == ERROR_LOG_BUFFER) return strcpy(values[i], getenv("FAKE_JIT_ERROR")), INVALID_PTX;
  *module = strdup(code);
  return 0;
}

int cuModuleGetFunction(Function **function, const char *module, const char *symbol) {
  char wanted[256];
  snprintf(wanted, sizeof wanted, ".entry %s(", symbol);
  *function = malloc(sizeof **function);
  **function = (Function){strstr(module, wanted), 48 << 10, contexts[depth]};
  return (*function)->entry ? 0 : NOT_FOUND;
}

int cuFuncSetAttribute(Function *function, int attribute, int bytes) {
  function->most_shared = bytes;
  return attribute == 8 && bytes <= setting("FAKE_SHARED", 227 << 10) ? 0 : INVALID_VALUE;
}

// The GPU has 1024 multiprocessors, each with room for one cube, or 600 clusters in all.
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *cubes, const Function *function, int units, size_t shared) {
  IN_CONTEXT;
  *cubes = 1;
  return function->entry && units == 32 && (int)shared == function->most_shared ? 0 : INVALID_VALUE;
}

int cuOccupancyMaxActiveClusters(int *clusters, const Function *function, const Config *c) {
  IN_CONTEXT;
  *clusters = 600;
  const unsigned *pair = c->count == 1 ? c->attributes : NULL;
  if (!pair || pair[0] != 4 || pair[2] != 2 || pair[3] != 1 || pair[4] != 1) return INVALID_VALUE;
  return function->entry && c->grid[0] % 2 == 0 && c->grid[2] && c->block[0] == 32 ? 0 : INVALID_VALUE;
}

int cuTensorMapEncodeTiled(char *map, int type, unsigned rank, const unsigned char *data, const uint64_t *lengths,
                           const uint64_t *steps, const unsigned *box, const unsigned *element_steps,
                           int interleave, int swizzle, int promotion, int fill) {
  if ((uintptr_t)map % 64 && getenv("FAKE_ALIGNED_MAPS")) return INVALID_VALUE;
  memset(map, 0, 128);
  map += sprintf(map, "map(->%d %d %d %d %d %d", *data, type, interleave, swizzle, promotion, fill);
  for (unsigned i = 0; i < rank; i++)
    map += sprintf(map, ", %lu %lu %u %u", lengths[i], i ? steps[i - 1] : 0, box[i], element_steps[i]);
  strcpy(map, ")");
  return 0;
}

// Addresses differ between processes, so the byte at an address stands for it.
int cuLaunchKernelEx(const Config *c, const Function *function, unsigned char **params, void **extra) {
  if (contexts[depth] != function->context) return INVALID_CONTEXT;
  if ((int)c->shared > function->most_shared || extra) return INVALID_VALUE;
  FILE *log = fopen(getenv("FAKE_LOG"), "a");
  const char *at = strchr(function->entry, '('), *end = strchr(at, ')');
  uint32_t *last = NULL;
  fprintf(log, "%.*s %u,%u,%u of %u,%u,%u shared %u", (int)(at - function->entry) - 7, function->entry + 7,
          c->grid[0], c->grid[1], c->grid[2], c->block[0], c->block[1], c->block[2], c->shared);
  for (unsigned i = 0; i < c->count; i++) fprintf(log, " attribute %u=%u", c->attributes[18 * i], c->attributes[18 * i + 2]);
  if (c->stream > 1) fprintf(log, " stream %lu", c->stream);
  for (; (at = strstr(at + 1, ".param ")) && at < end; params++) {
    char line[512];
    sscanf(at, "%511[^\n]", line);
    fputc(' ', log);
    if (strstr(line, "[128]")) {
      fputs((char *)*params, log);
    } else if (strstr(line, ".ptr")) {
      memcpy(&last, *params, sizeof last);
      fprintf(log, "->%d", last ? *(unsigned char *)last : -1);
    } else {
      const char *size = strchr(line, '[');
      for (int byte = size ? atoi(size + 1) : atoi(line + 9) / 8; byte--;) fprintf(log, "%02x", (*params)[byte]);
    }
  }
  fputc('\n', log);
  fclose(log);
  for (char *words = getenv("FAKE_WORDS"); words && *words;) *last++ = strtoul(words, &words, 0);
  return 0;
}
