#ifndef CUBEC2_DERIVED_DEFINED
#define CUBEC2_DERIVED_DEFINED

// A tensor map of an array that the kernel also takes as it is. `axes` are the array's, outermost first.
typedef struct {
  cubec2_map map;
  size_t axes[5];
  bool written;
} cubec2_derived_map;

// What a launch adds to its arguments. `resident` is 0 unless the kernel is persistent.
typedef struct {
  const cubec2_derived_map *maps;
  size_t map_count;
  uint64_t resident;
} cubec2_derived;

// Finds the most cubes that a persistent kernel starts. After a failure the kernel is unloaded.
static inline cubec_status cubec2_find_resident(cubec2_loaded *loaded, uint64_t for_each_processor, uint64_t most,
                                                uint64_t *resident, cubec_error *error) {
  enum { CLUSTER_DIMENSION = 4, MULTIPROCESSOR_COUNT = 16, NOT_FOUND = 500 };
  const cubec2_driver *driver = &loaded->driver;
  const cubec2_cuda_kernel *kernel = loaded->kernel;
  const unsigned *dim = kernel->cube_dim, cluster = kernel->cluster_dim[0];
  const cubec2_launch_attribute clusters = {CLUSTER_DIMENSION, 0, {cluster, 1, 1}};
  cubec2_launch_config config = {
      {0, 1, 1}, {dim[0], dim[1], dim[2]}, kernel->shared_bytes, NULL, &clusters, 1};
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  int (*cubes_that_fit)(int *, void *, int, size_t) = NULL;
  int (*clusters_that_fit)(int *, void *, const cubec2_launch_config *) = NULL;
  int device = 0, processors = 0, fitting = 0, result = driver->context_device(&device);
  uint64_t cubes;
  cubec_status status;
  if (cubec2_find(library, "cuOccupancyMaxActiveBlocksPerMultiprocessor", &cubes_that_fit) ||
      cubec2_find(library, "cuOccupancyMaxActiveClusters", &clusters_that_fit))
    result = NOT_FOUND;
  if (!result) result = driver->device_attribute(&processors, MULTIPROCESSOR_COUNT, device);
  config.grid[0] = cluster * (unsigned)processors;
  if (!result)
    result = cluster > 1
                 ? clusters_that_fit(&fitting, loaded->function, &config)
                 : cubes_that_fit(&fitting, loaded->function, (int)(dim[0] * dim[1] * dim[2]), kernel->shared_bytes);
  cubes = (uint64_t)fitting * (cluster > 1 ? cluster : (unsigned)processors);
  if (cubes > for_each_processor * (unsigned)processors) cubes = for_each_processor * (unsigned)processors;
  if (cubes > most) cubes = most;
  *resident = cubes < cluster ? cluster : cubes - cubes % cluster;
  status = cubec2_outcome(driver, result, error, kernel->name, ": cannot find its occupancy");
  if (result) cubec2_unload(loaded);
  return status;
}

static inline cubec_status cubec2_derive(const cubec2_driver *driver, const cubec2_derived_map *derived,
                                         const cubec2_call *call, cubec_error *error) {
  cubec2_array array = call->arrays[derived->map.array];
  const uint64_t *extents = call->extents + derived->map.extent;
  uint64_t permuted[10] = {0};
  if ((uintptr_t)array.data % 16)
    return cubec2_end(CUBEC_BAD_ARGUMENT, error, array.name, " has a tensor map, so it must be aligned to 16 bytes");
  for (size_t at = 0; at < array.rank; at++) {
    permuted[at] = extents[derived->axes[at]];
    if (permuted[at] > (1u << 31) - (1u << 21))
      return cubec2_end(CUBEC_BAD_ARGUMENT, error, array.name, " must have up to 2**31 - 2**21 items on each axis");
    permuted[array.rank + at] = extents[array.rank + derived->axes[at]];
  }
  array.written = derived->written;
  return cubec2_encode(driver, &derived->map, &array, permuted, error);
}

static inline cubec_status cubec2_dispatch_derived(const cubec2_loaded *loaded, struct CUstream_st *stream,
                                                   const cubec2_call *call, const cubec2_derived *derived,
                                                   cubec_error *error) {
  const cubec2_cuda_kernel *kernel = loaded->kernel;
  const uint64_t x = call->cubes[0], y = call->cubes[1], z = call->cubes[2], cluster = kernel->cluster_dim[0];
  cubec2_call started = *call;
  if (!x || !y || !z) return cubec2_dispatch(loaded, stream, call, error);
  for (size_t at = 0; at < derived->map_count; at++) {
    const cubec_status status = cubec2_derive(&loaded->driver, &derived->maps[at], call, error);
    if (status != CUBEC_OK) return status;
  }
  if (derived->resident) {
    if (x > INT32_MAX || y > UINT16_MAX || z > UINT16_MAX || x * y * z > kernel->max_cubes)
      return cubec2_end(CUBEC_TOO_MANY_CUBES, error, kernel->name, ": the cube count is too large");
    started.cubes[0] = x * y * z < derived->resident ? (x * y * z + cluster - 1) / cluster * cluster : derived->resident;
    started.cubes[1] = started.cubes[2] = 1;
  }
  return cubec2_dispatch(loaded, stream, &started, error);
}

static inline cubec_status cubec2_enqueue_derived(const cubec2_loaded *loaded, struct CUstream_st *stream,
                                                  const cubec2_call *call, const cubec2_derived *derived,
                                                  cubec_error *error) {
  cubec_status status;
  CUBEC2_IN_CONTEXT(loaded, status = cubec2_dispatch_derived(loaded, stream, call, derived, error));
  return status;
}

#endif
