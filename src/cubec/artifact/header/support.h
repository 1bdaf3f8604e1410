#ifndef CUBEC_STATUS_DEFINED
#define CUBEC_STATUS_DEFINED

typedef enum {
  CUBEC_OK,
  CUBEC_BAD_ARGUMENT,   // Nothing ran: an array does not fit its parameter.
  CUBEC_TOO_MANY_CUBES, // Nothing ran.
  CUBEC_OUT_OF_MEMORY,  // Nothing ran.
  CUBEC_FAULT,          // Every cube ran, and a unit failed an assert or a check of validate mode.
  CUBEC_DRIVER_ERROR    // CUDA's driver is missing, or it refused a call.
} cubec_status;
#define CUBEC_DRIVER_ERROR CUBEC_DRIVER_ERROR

// Says why a call gave its status. Pass NULL to do without.
typedef struct {
  char message[1024];
} cubec_error;

#endif

#ifndef CUBEC_DRIVER_ERROR // An older header came first.
#define CUBEC_DRIVER_ERROR ((cubec_status)5)
#endif

// The cubec2 names are private. Their number lets headers of different releases be included together.
#ifndef CUBEC2_DEFINED
#define CUBEC2_DEFINED

// An argument, counted in elements, and what its parameter asks of it.
typedef struct {
  const char *name;
  const void *data;
  const size_t *shape, *stride;
  size_t rank, element_bytes, lanes, alignment;
  size_t row_alignment; // 0 unless it is a contiguous tensor.
  uint64_t max_length;
  bool written, noalias;
  uint64_t bytes; // From its first item to its last, once it is checked.
} cubec2_array;

// In `text`, % and a letter stand for a value: see cubec2_write.
typedef struct {
  const char *text;
  size_t words;
} cubec2_site;

// Adds to a message, or with none, to standard output.
static inline void cubec2_put(cubec_error *to, const char *text) {
  if (to) {
    size_t used = strlen(to->message);
    while (*text && used + 1 < sizeof to->message) to->message[used++] = *text++;
    to->message[used] = 0;
  } else {
    fputs(text, stdout);
  }
}

static inline void cubec2_write(cubec_error *to, const char *text, const uint32_t *words) {
  for (; *text; text++) {
    char piece[32] = {*text, 0};
    if (*text == '%' && *++text != '%') {
      unsigned long long bits = *words++;
      float f32;
      double f64;
      if (*text < 'a') bits |= (unsigned long long)*words++ << 32; // A capital takes two words.
      memcpy(&f32, &bits, sizeof f32);
      memcpy(&f64, &bits, sizeof f64);
      switch (*text) {
      case 't': snprintf(piece, sizeof piece, "%s", bits ? "true" : "false"); break;
      case 'b': snprintf(piece, sizeof piece, "%d", (int8_t)bits); break;
      case 'h': snprintf(piece, sizeof piece, "%d", (int16_t)bits); break;
      case 'i': snprintf(piece, sizeof piece, "%d", (int32_t)bits); break;
      case 'I': snprintf(piece, sizeof piece, "%lld", (long long)bits); break;
      case 'f': snprintf(piece, sizeof piece, "%.9g", (double)f32); break;
      case 'F': snprintf(piece, sizeof piece, "%.17g", f64); break;
      case 'x': snprintf(piece, sizeof piece, "0x%llx", bits); break;
      default: snprintf(piece, sizeof piece, "%llu", bits);
      }
    }
    cubec2_put(to, piece);
  }
}

static inline cubec_status cubec2_end(cubec_status status, cubec_error *error, const char *who,
                                      const char *why) {
  if (error) {
    error->message[0] = 0;
    cubec2_put(error, who);
    cubec2_put(error, why);
  }
  return status;
}

// False if each axis steps over all the finer ones, as in any slice or transpose of a whole array.
static inline bool cubec2_may_overlap_itself(size_t rank, const uint64_t *shape, const uint64_t *stride) {
  for (size_t axis = 0; axis < rank; axis++) {
    uint64_t covered = 1;
    for (size_t other = 0; other < rank; other++)
      if (other != axis && stride[other] <= stride[axis]) covered += (shape[other] - 1) * stride[other];
    if (shape[axis] > 1 && stride[axis] < covered) return true;
  }
  return false;
}

// Gives the array's shape and strides in items, or says what is wrong with it.
static inline const char *cubec2_measure(cubec2_array *array, uint64_t *shape, uint64_t *stride) {
  const uint64_t item_bytes = array->element_bytes * array->lanes, in_memory = PTRDIFF_MAX / item_bytes;
  const uint64_t most = array->max_length < in_memory ? array->max_length : in_memory;
  const char *too_long = " has more items than the kernel's index can count";
  const size_t last = array->rank - 1;
  uint64_t span = 1;
  bool empty = false;
  if (!array->shape) return " has no shape";
  if (array->shape[last] % array->lanes) return " does not hold whole vectors";
  for (size_t axis = 0; axis <= last; axis++) {
    shape[axis] = array->shape[axis] / (axis == last ? array->lanes : 1);
    if (shape[axis] > most) return too_long;
    if (!shape[axis]) empty = true;
  }
  for (size_t axis = array->rank; axis--;) {
    const bool steps = !empty && shape[axis] > 1;
    stride[axis] = span;
    if (array->stride && axis == last && array->lanes > 1) {
      if (!empty && array->stride[axis] != 1) return " holds vectors, so its last stride must be 1";
    } else if (array->stride) {
      if (steps && array->stride[axis] % array->lanes) return " has a stride that is not whole vectors";
      stride[axis] = array->stride[axis] / array->lanes;
    }
    if (array->row_alignment && axis == last) {
      if (steps && stride[axis] != 1) return " is contiguous, so its last stride must be 1";
      stride[axis] = 1;
    } else if (array->row_alignment && stride[axis] * item_bytes % array->row_alignment) {
      if (steps) return " has rows that are not aligned";
      stride[axis] = 0;
    }
    if (steps && stride[axis] > (most - span) / (shape[axis] - 1)) return too_long;
    if (steps) span += (shape[axis] - 1) * stride[axis];
    if (stride[axis] > most) stride[axis] = 0;
  }
  if (empty) return NULL;
  if (!array->data) return " is null, but not empty";
  if ((uintptr_t)array->data % array->alignment) return " is not aligned";
  if (array->written && cubec2_may_overlap_itself(array->rank, shape, stride))
    return " is written, but may overlap itself";
  array->bytes = span * item_bytes;
  return NULL;
}

// Fills `extents` with each array's shape and then its strides.
static inline cubec_status cubec2_check(cubec2_array *arrays, size_t count, uint64_t *extents,
                                        cubec_error *error) {
  for (cubec2_array *a = arrays; a < arrays + count; extents += 2 * a++->rank) {
    const char *problem = cubec2_measure(a, extents, extents + a->rank);
    if (problem) return cubec2_end(CUBEC_BAD_ARGUMENT, error, a->name, problem);
    for (const cubec2_array *b = arrays; b < a; b++) {
      const uintptr_t at_a = (uintptr_t)a->data, at_b = (uintptr_t)b->data;
      const bool meet = a->bytes && b->bytes && at_a < at_b + b->bytes && at_b < at_a + a->bytes;
      if (meet && (a->noalias || b->noalias) && (a->written || b->written))
        return cubec2_end(CUBEC_BAD_ARGUMENT, error, (a->noalias ? a : b)->name, " overlaps another");
    }
  }
  return cubec2_end(CUBEC_OK, error, "", "");
}

// Prints the output that a fault buffer holds, and adds its fault to an empty message.
static inline cubec_status cubec2_report(const char *kernel, const cubec2_site *sites, const uint32_t *words,
                                         size_t fault_words, cubec_error *error) {
  const size_t claimed = CUBEC2_RECORDS + (size_t)words[CUBEC2_PRINTED];
  const size_t end = claimed < fault_words ? claimed : fault_words;
  for (size_t at = CUBEC2_RECORDS; at < end;) {
    const cubec2_site *site = &sites[words[at++]];
    if (at + site->words <= end) cubec2_write(NULL, site->text, words + at);
    at += site->words;
  }
  if (words[CUBEC2_DROPPED] || end < claimed) fputs("cubec: some output was dropped\n", stderr);
  if (!words[CUBEC2_FAULTED]) return CUBEC_OK;
  if (error) {
    cubec2_write(error, sites[words[CUBEC2_SITE]].text, words + CUBEC2_VALUES);
    cubec2_put(error, " (");
    cubec2_put(error, kernel);
    cubec2_write(error, ", cube (%u, %u, %u), unit %u)", words + CUBEC2_CUBE_X);
  }
  return CUBEC_FAULT;
}

#endif
