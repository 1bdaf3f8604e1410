#ifndef CUBEC2_CUDA_DEFINED
#define CUBEC2_CUDA_DEFINED

// CUstream and cudaStream_t point to this.
struct CUstream_st;

// The driver's CUlaunchAttribute and CUlaunchConfig.
typedef struct {
  uint32_t id, unused, value[16];
} cubec2_launch_attribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  struct CUstream_st *stream;
  const cubec2_launch_attribute *attributes;
  unsigned attribute_count;
} cubec2_launch_config;

// The driver is opened when the program runs, so building it takes neither cuda.h nor libcuda.
#define CUBEC2_DRIVER(X) \
  X(init, "cuInit", (unsigned)) \
  X(error_text, "cuGetErrorString", (int, const char **)) \
  X(get_device, "cuDeviceGet", (int *, int)) \
  X(device_attribute, "cuDeviceGetAttribute", (int *, int, int)) \
  X(retain_primary, "cuDevicePrimaryCtxRetain", (void **, int)) \
  X(get_context, "cuCtxGetCurrent", (void **)) \
  X(set_context, "cuCtxSetCurrent", (void *)) \
  X(context_device, "cuCtxGetDevice", (int *)) \
  X(push_context, "cuCtxPushCurrent_v2", (void *)) \
  X(pop_context, "cuCtxPopCurrent_v2", (void **)) \
  X(sync_context, "cuCtxSynchronize", (void)) \
  X(load_module, "cuModuleLoadDataEx", (void **, const void *, unsigned, int *, void **)) \
  X(unload_module, "cuModuleUnload", (void *)) \
  X(get_function, "cuModuleGetFunction", (void **, void *, const char *)) \
  X(set_attribute, "cuFuncSetAttribute", (void *, int, int)) \
  X(launch, "cuLaunchKernelEx", (const cubec2_launch_config *, void *, void **, void **)) \
  X(allocate, "cuMemAlloc_v2", (uint64_t *, size_t)) \
  X(release, "cuMemFree_v2", (uint64_t)) \
  X(copy, "cuMemcpyAsync", (uint64_t, uint64_t, size_t, struct CUstream_st *)) \
  X(fill, "cuMemsetD8Async", (uint64_t, unsigned char, size_t, struct CUstream_st *)) \
  X(sync_stream, "cuStreamSynchronize", (struct CUstream_st *)) \
  X(is_capturing, "cuStreamIsCapturing", (struct CUstream_st *, int *)) \
  X(pointer_attribute, "cuPointerGetAttribute", (void *, int, uint64_t)) \
  X(encode_map, "cuTensorMapEncodeTiled", \
    (void *, int, uint32_t, const void *, const uint64_t *, const uint64_t *, const uint32_t *, \
     const uint32_t *, int, int, int, int))

#define CUBEC2_MEMBER(member, symbol, parameters) int(*member) parameters;
typedef struct {
  CUBEC2_DRIVER(CUBEC2_MEMBER)
} cubec2_driver;

// The driver's constants, each with the name that it has after CU_ or CUDA_.
enum {
  CUBEC2_ERROR_OUT_OF_MEMORY = 2,
  CUBEC2_JIT_ERROR_LOG_BUFFER = 5,
  CUBEC2_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,
  CUBEC2_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  CUBEC2_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS = 88,
  CUBEC2_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
  CUBEC2_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
  CUBEC2_TENSOR_MAP_DATA_TYPE_UINT8 = 0,
  CUBEC2_TENSOR_MAP_DATA_TYPE_UINT16 = 1,
  CUBEC2_TENSOR_MAP_DATA_TYPE_UINT32 = 2,
  CUBEC2_TENSOR_MAP_DATA_TYPE_UINT64 = 4,
  CUBEC2_TENSOR_MAP_SWIZZLE_NONE = 0,
  CUBEC2_TENSOR_MAP_SWIZZLE_32B = 1,
  CUBEC2_TENSOR_MAP_SWIZZLE_64B = 2,
  CUBEC2_TENSOR_MAP_SWIZZLE_128B = 3,
  CUBEC2_TENSOR_MAP_INTERLEAVE_NONE = 0,
  CUBEC2_TENSOR_MAP_L2_PROMOTION_L2_128B = 2,
  CUBEC2_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0
};

typedef struct {
  const char *name, *arch, *symbol;
  const void *code;
  unsigned cube_dim[3], cluster_dim[3], shared_bytes;
  bool starts_early;
  uint64_t max_cubes;
  size_t fault_words;
  const cubec2_site *sites;
} cubec2_cuda_kernel;

// It is all zeros unless the kernel is loaded.
typedef struct {
  const cubec2_cuda_kernel *kernel;
  cubec2_driver driver;
  void *context, *module, *function;
  uint64_t faults;
  int reads_any_memory;
} cubec2_loaded;

// A tensor map parameter. `array` is its place among the arrays, and `extent` that of its shape.
typedef struct {
  size_t array, extent;
  int data_type, swizzle;
  uint32_t box[5]; // Innermost first, as the driver counts axes.
  unsigned char *encoded;
} cubec2_map;

typedef struct {
  uint64_t cubes[3];
  const cubec2_array *arrays;
  size_t array_count;
  const uint64_t *extents;
  const cubec2_map *maps;
  size_t map_count;
  void **params;
} cubec2_call;

static inline cubec_status cubec2_outcome(const cubec2_driver *driver, int result, cubec_error *error,
                                          const char *who, const char *what) {
  const char *text = NULL;
  char number[32];
  if (!result) return cubec2_end(CUBEC_OK, error, "", "");
  if (error) {
    cubec2_end(CUBEC_OK, error, who, what);
    driver->error_text(result, &text);
    snprintf(number, sizeof number, " (CUDA error %d)", result);
    cubec2_put(error, ": ");
    cubec2_put(error, text ? text : "the driver failed");
    cubec2_put(error, number);
  }
  return result == CUBEC2_ERROR_OUT_OF_MEMORY ? CUBEC_OUT_OF_MEMORY : CUBEC_DRIVER_ERROR;
}

static inline const char *cubec2_find(void *library, const char *symbol, void *function) {
  void *address = dlsym(library, symbol);
  memcpy(function, &address, sizeof address);
  return address ? NULL : symbol;
}

// Gives the thread's context. A thread that has none gets the first GPU's, as from CUDA's runtime.
static inline cubec_status cubec2_start(cubec2_driver *driver, void **context, cubec_error *error) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  const char *missing = NULL;
  int result, device = 0;
  if (!library) return cubec2_end(CUBEC_DRIVER_ERROR, error, "cannot open NVIDIA's driver: ", dlerror());
#define CUBEC2_FIND(member, symbol, parameters) \
  if (!missing) missing = cubec2_find(library, symbol, &driver->member);
  CUBEC2_DRIVER(CUBEC2_FIND)
  if (missing)
    return cubec2_end(CUBEC_DRIVER_ERROR, error, "upgrade NVIDIA's driver to CUDA 12 or later; it lacks ", missing);
  result = driver->init(0);
  if (!result) result = driver->get_context(context);
  if (!result && !*context) {
    result = driver->get_device(&device, 0);
    if (!result) result = driver->retain_primary(context, device);
    if (!result) result = driver->set_context(*context);
  }
  return cubec2_outcome(driver, result, error, "", "cannot start CUDA");
}

// Runs the statement in the kernel's context, whichever the thread has.
#define CUBEC2_IN_CONTEXT(loaded, statement) \
  do { \
    void *popped; \
    if (!(loaded)->kernel) return cubec2_end(CUBEC_BAD_ARGUMENT, error, "the kernel is not loaded", ""); \
    status = cubec2_outcome(&(loaded)->driver, (loaded)->driver.push_context((loaded)->context), error, \
                            (loaded)->kernel->name, ": cannot enter its context"); \
    if (status != CUBEC_OK) return status; \
    statement; \
    (loaded)->driver.pop_context(&popped); \
  } while (0)

static inline void cubec2_unload(cubec2_loaded *loaded) {
  const cubec2_driver *driver = &loaded->driver;
  if (loaded->module && !driver->push_context(loaded->context)) {
    driver->sync_context();
    if (loaded->faults) driver->release(loaded->faults);
    driver->unload_module(loaded->module);
    driver->pop_context(&loaded->context);
  }
  memset(loaded, 0, sizeof *loaded);
}

static inline int cubec2_clear_faults(const cubec2_loaded *loaded, struct CUstream_st *stream) {
  const int result = loaded->driver.fill(loaded->faults, 0, CUBEC2_RECORDS * sizeof(uint32_t), stream);
  return result ? result : loaded->driver.sync_stream(stream);
}

static inline cubec_status cubec2_load(cubec2_loaded *loaded, const cubec2_cuda_kernel *kernel,
                                       cubec_error *error) {
  const cubec2_driver *driver = &loaded->driver;
  char log[768] = {0}, what[96];
  int options[] = {CUBEC2_JIT_ERROR_LOG_BUFFER, CUBEC2_JIT_ERROR_LOG_BUFFER_SIZE_BYTES}, result, device = 0;
  void *values[] = {log, (void *)(uintptr_t)(sizeof log - 1)};
  cubec_status status;
  memset(loaded, 0, sizeof *loaded);
  status = cubec2_start(&loaded->driver, &loaded->context, error);
  if (status != CUBEC_OK) return status;
  snprintf(what, sizeof what, ": cannot load its code for %s", kernel->arch);
  result = driver->load_module(&loaded->module, kernel->code, 2, options, values);
  if (result) loaded->module = NULL;
  if (!result) result = driver->get_function(&loaded->function, loaded->module, kernel->symbol);
  if (!result) result = driver->context_device(&device);
  if (!result)
    result = driver->device_attribute(&loaded->reads_any_memory, CUBEC2_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, device);
  if (!result && kernel->shared_bytes) {
    snprintf(what, sizeof what, ": cannot give it %u bytes of shared memory", kernel->shared_bytes);
    result = driver->set_attribute(loaded->function, CUBEC2_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   (int)kernel->shared_bytes);
  }
  if (!result && kernel->fault_words) {
    snprintf(what, sizeof what, ": cannot allocate its fault buffer");
    result = driver->allocate(&loaded->faults, kernel->fault_words * sizeof(uint32_t));
    if (!result) result = cubec2_clear_faults(loaded, NULL);
  }
  status = cubec2_outcome(driver, result, error, kernel->name, what);
  loaded->kernel = kernel;
  if (result && error && *log) {
    cubec2_put(error, "\n");
    cubec2_put(error, log);
  }
  if (result) cubec2_unload(loaded);
  return status;
}

static inline bool cubec2_can_reach(const cubec2_loaded *loaded, struct CUstream_st *stream, const void *data) {
  int answer = 0;
  if (loaded->reads_any_memory) return true;
  if (!loaded->driver.pointer_attribute(&answer, CUBEC2_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (uintptr_t)data))
    return true;
  // What a graph allocates may not exist until it runs.
  return !loaded->driver.is_capturing(stream, &answer) && answer;
}

static inline cubec_status cubec2_encode(const cubec2_driver *driver, const cubec2_map *map,
                                         const cubec2_array *array, const uint64_t *shape, cubec_error *error) {
  const size_t last = array->rank - 1;
  const uint64_t *stride = shape + array->rank;
  const uint32_t ones[5] = {1, 1, 1, 1, 1};
  uint64_t lengths[5] = {0}, steps[5] = {0};
  unsigned char room[128 + 127], *aligned = room + (128 - (uintptr_t)room % 128) % 128;
  const char *problem = NULL;
  int result;
  if (array->written && shape[last] * array->element_bytes % 16)
    problem = " is stored to 16 bytes at a time, so its rows must be a multiple of that";
  if (shape[last] > 1 && stride[last] != 1) problem = " is a tensor map, so its last stride must be 1";
  for (size_t axis = 0; axis <= last; axis++) {
    const uint64_t step = shape[axis] > 1 ? stride[axis] * array->element_bytes : 16;
    lengths[last - axis] = shape[axis];
    if (axis < last) steps[last - axis - 1] = step;
    if (axis < last && step % 16 && !problem) problem = " has a stride that is not a multiple of 16 bytes";
    if (!shape[axis] || shape[axis] > INT32_MAX) problem = " must have from 1 to 2**31 - 1 items on each axis";
  }
  if (problem) return cubec2_end(CUBEC_BAD_ARGUMENT, error, array->name, problem);
  result = driver->encode_map(aligned, map->data_type, (uint32_t)array->rank, array->data, lengths, steps, map->box,
                              ones, CUBEC2_TENSOR_MAP_INTERLEAVE_NONE, map->swizzle,
                              CUBEC2_TENSOR_MAP_L2_PROMOTION_L2_128B, CUBEC2_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (!result) memcpy(map->encoded, aligned, 128);
  return cubec2_outcome(driver, result, error, array->name, " cannot be described as a tensor map");
}

static inline cubec_status cubec2_dispatch(const cubec2_loaded *loaded, struct CUstream_st *stream,
                                           const cubec2_call *call, cubec_error *error) {
  static const cubec2_launch_attribute early = {CUBEC2_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 0, {1}};
  const cubec2_cuda_kernel *kernel = loaded->kernel;
  const uint64_t x = call->cubes[0], y = call->cubes[1], z = call->cubes[2];
  const cubec2_launch_config config = {
      {(unsigned)x, (unsigned)y, (unsigned)z},
      {kernel->cube_dim[0], kernel->cube_dim[1], kernel->cube_dim[2]},
      kernel->shared_bytes, stream, &early, kernel->starts_early};
  for (size_t at = 0; at < call->array_count; at++)
    if (call->arrays[at].bytes && !cubec2_can_reach(loaded, stream, call->arrays[at].data))
      return cubec2_end(CUBEC_BAD_ARGUMENT, error, call->arrays[at].name,
                        " is not in memory that the GPU can reach; copy it there");
  for (size_t at = 0; at < call->map_count; at++) {
    const cubec2_map *map = &call->maps[at];
    const cubec_status status =
        cubec2_encode(&loaded->driver, map, &call->arrays[map->array], call->extents + map->extent, error);
    if (status != CUBEC_OK) return status;
  }
  if (!x || !y || !z) return CUBEC_OK;
  if (x > INT32_MAX || y > UINT16_MAX || z > UINT16_MAX || x * y * z > kernel->max_cubes)
    return cubec2_end(CUBEC_TOO_MANY_CUBES, error, kernel->name, ": the cube count is too large");
  if (x % kernel->cluster_dim[0] || y % kernel->cluster_dim[1] || z % kernel->cluster_dim[2])
    return cubec2_end(CUBEC_BAD_ARGUMENT, error, kernel->name, ": the cube count is not a multiple of its cluster_dim");
  return cubec2_outcome(&loaded->driver, loaded->driver.launch(&config, loaded->function, call->params, NULL), error,
                        kernel->name, ": cannot launch it");
}

static inline cubec_status cubec2_enqueue(const cubec2_loaded *loaded, struct CUstream_st *stream,
                                          const cubec2_call *call, cubec_error *error) {
  cubec_status status;
  CUBEC2_IN_CONTEXT(loaded, status = cubec2_dispatch(loaded, stream, call, error));
  return status;
}

static inline int cubec2_fetch(const cubec2_loaded *loaded, struct CUstream_st *stream, uint32_t *words,
                               size_t count) {
  const int result = count ? loaded->driver.copy((uintptr_t)words, loaded->faults, count * sizeof *words, stream) : 0;
  return result ? result : loaded->driver.sync_stream(stream);
}

static inline cubec_status cubec2_collect(const cubec2_loaded *loaded, struct CUstream_st *stream,
                                          cubec_error *error) {
  const cubec2_cuda_kernel *kernel = loaded->kernel;
  uint32_t start[CUBEC2_RECORDS] = {0}, *whole = NULL;
  int result = cubec2_fetch(loaded, stream, start, kernel->fault_words ? CUBEC2_RECORDS : 0);
  const bool has_news = start[CUBEC2_FAULTED] || start[CUBEC2_PRINTED];
  size_t count = CUBEC2_RECORDS + (size_t)start[CUBEC2_PRINTED];
  cubec_status status;
  if (count > kernel->fault_words) count = kernel->fault_words;
  if (!result && count > CUBEC2_RECORDS) {
    if (!(whole = (uint32_t *)malloc(count * sizeof *whole)))
      return cubec2_end(CUBEC_OUT_OF_MEMORY, error, kernel->name, ": there is no memory for its output");
    result = cubec2_fetch(loaded, stream, whole, count);
  }
  if (!result && has_news) result = cubec2_clear_faults(loaded, stream);
  status = cubec2_outcome(&loaded->driver, result, error, kernel->name, ": the work on its stream failed");
  if (!result && has_news) status = cubec2_report(kernel->name, kernel->sites, whole ? whole : start, count, error);
  free(whole);
  return status;
}

static inline cubec_status cubec2_wait(const cubec2_loaded *loaded, struct CUstream_st *stream,
                                       cubec_error *error) {
  cubec_status status;
  CUBEC2_IN_CONTEXT(loaded, status = cubec2_collect(loaded, stream, error));
  return status;
}

#endif

#ifndef CUBECUDA_MEMORY_DEFINED
#define CUBECUDA_MEMORY_DEFINED

// For a program that has no other way to the GPU's memory. They work in the thread's context.

// Gives null after a failure.
static inline void *cubecuda_alloc(size_t bytes, cubec_error *error) {
  cubec2_driver driver;
  void *context = NULL;
  uint64_t address = 0;
  if (cubec2_start(&driver, &context, error) != CUBEC_OK) return NULL;
  if (cubec2_outcome(&driver, driver.allocate(&address, bytes ? bytes : 1), error, "", "cannot allocate GPU memory"))
    return NULL;
  return (void *)(uintptr_t)address;
}

static inline void cubecuda_free(void *memory) {
  cubec2_driver driver;
  void *context = NULL;
  if (memory && cubec2_start(&driver, &context, NULL) == CUBEC_OK) driver.release((uintptr_t)memory);
}

// Copies in either direction, after the work on the default stream, and waits.
static inline cubec_status cubecuda_copy(void *to, const void *from, size_t bytes, cubec_error *error) {
  cubec2_driver driver;
  void *context = NULL;
  const cubec_status status = cubec2_start(&driver, &context, error);
  int result;
  if (status != CUBEC_OK) return status;
  result = bytes ? driver.copy((uintptr_t)to, (uintptr_t)from, bytes, NULL) : 0;
  return cubec2_outcome(&driver, result ? result : driver.sync_stream(NULL), error, "", "cannot copy");
}

#endif
