#ifndef CUBEC2_CPU_DEFINED
#define CUBEC2_CPU_DEFINED

typedef struct {
  const char *name;
  void (*entry)(const void *, const uint32_t *, uint64_t, uint64_t, void *);
  uint64_t max_cubes;
  size_t scratch_bytes, fault_words;
  const cubec2_site *sites;
} cubec2_kernel;

// `faults` is the member of `params` that takes the fault buffer, if there is one.
static inline cubec_status cubec2_run(const cubec2_kernel *kernel, const void *params, uint32_t **faults,
                                      uint64_t x, uint64_t y, uint64_t z, cubec_error *error) {
  const uint32_t cube_count[3] = {(uint32_t)x, (uint32_t)y, (uint32_t)z};
  const size_t scratch_bytes = (kernel->scratch_bytes + 63) / 64 * 64;
  const size_t bytes = scratch_bytes + kernel->fault_words * sizeof(uint32_t);
  cubec_status status = CUBEC_OK;
  void *memory = NULL;
  if (!x || !y || !z) return CUBEC_OK;
  if ((x | y | z) > UINT32_MAX || x * y > kernel->max_cubes / z)
    return cubec2_end(CUBEC_TOO_MANY_CUBES, error, kernel->name, ": the cube count is too large");
  if (bytes && !(memory = aligned_alloc(64, bytes)))
    return cubec2_end(CUBEC_OUT_OF_MEMORY, error, kernel->name, ": there is no memory for its scratch");
  if (faults) {
    *faults = (uint32_t *)memory + scratch_bytes / sizeof(uint32_t);
    memset(*faults, 0, CUBEC2_RECORDS * sizeof(uint32_t));
  }
  kernel->entry(params, cube_count, 0, x * y * z, scratch_bytes ? memory : NULL);
  if (faults) status = cubec2_report(kernel->name, kernel->sites, *faults, kernel->fault_words, error);
  free(memory);
  return status;
}

#endif
