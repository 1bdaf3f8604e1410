// What the machine can do: Mandelbrot, softmax and a copy, in AVX-512 or AVX2 intrinsics with OpenMP.
// Arithmetic on vectors is written with operators, which GCC and Clang define for these types.
#include <immintrin.h>
#include <omp.h>
#include <stddef.h>
#include <stdint.h>

#define UNROLL _Pragma("GCC unroll 16")

#if defined(__AVX512F__)

#define LANES 16
#define V(op) _mm512_##op##_ps
typedef __m512 floats;
typedef __m512i ints;
typedef __mmask16 mask;

static inline mask at_most(floats a, floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
static inline int any(mask m) { return m != 0; }
static inline ints count(ints n, mask m) { return _mm512_mask_sub_epi32(n, m, n, _mm512_set1_epi32(-1)); }
static inline floats times_power_of_2(floats x, floats n, floats biased) { return _mm512_scalef_ps(x, n); }

#elif defined(__AVX2__) && defined(__FMA__)

#define LANES 8
#define V(op) _mm256_##op##_ps
typedef __m256 floats;
typedef __m256i ints;
typedef __m256i mask;

static inline mask at_most(floats a, floats b) { return (mask)_mm256_cmp_ps(a, b, _CMP_LE_OQ); }
static inline int any(mask m) { return _mm256_movemask_ps((floats)m); }
static inline ints count(ints n, mask m) { return _mm256_sub_epi32(n, m); }
// `biased` holds n + 127 in its low bits.
static inline floats times_power_of_2(floats x, floats n, floats biased) {
  return x * (floats)_mm256_slli_epi32((ints)biased, 23);
}

#else
#error "needs AVX2 and FMA"
#endif

int vector_bits(void) { return 32 * LANES; }

// Rows in flight, to hide the latency of a step; and steps between two tests for the end.
#define ROWS 4
#define STEPS 2

// `side` is a multiple of LANES and ROWS, and `limit` of STEPS. Every point takes its steps: there is no
// test for the cardioid or for cycles.
void mandelbrot(int32_t *out, int side, int limit, int threads) {
  const float dx = 3.0f / side, dy = 2.0f / side;
  floats lane;
  for (int i = 0; i < LANES; i++) lane[i] = i;
#pragma omp parallel for schedule(dynamic) num_threads(threads)
  for (int row = 0; row < side; row += ROWS) {
    floats ci[ROWS];
    UNROLL for (int r = 0; r < ROWS; r++) ci[r] = V(set1)((row + r) * dy - 1);
    for (int col = 0; col < side; col += LANES) {
      floats cr = (lane + (float)col) * dx - 2, re[ROWS] = {0}, im[ROWS] = {0};
      ints steps[ROWS] = {0};
      for (int k = 0; k < limit; k += STEPS) {
        mask live = {0};
        UNROLL for (int s = 0; s < STEPS; s++) {
          UNROLL for (int r = 0; r < ROWS; r++) {
            // A point that has escaped grows to infinity or NaN, so it is never counted again.
            floats a = re[r], b = im[r], bb = b * b;
            mask inside = at_most(V(fmadd)(a, a, bb), V(set1)(4));
            steps[r] = count(steps[r], inside);
            if (s == STEPS - 1) live |= inside;
            re[r] = V(fmadd)(a, a, cr) - bb;
            im[r] = V(fmadd)(a + a, b, ci[r]);
          }
        }
        if (!any(live)) break;
      }
      UNROLL for (int r = 0; r < ROWS; r++)
        V(storeu)((float *)out + (size_t)(row + r) * side + col, (floats)steps[r]);
    }
  }
}

// For x <= 0, to a few ULP. What would be subnormal is about 2^-126.
static inline floats exp_of_negative(floats x) {
  const floats rounder = V(set1)(0x1.8p23f + 127);
  x = V(max)(V(set1)(-87.3f), x);
  floats biased = V(fmadd)(x, V(set1)(1.44269504f), rounder), n = biased - rounder;
  floats r = V(fnmadd)(n, V(set1)(-1.90465430e-9f), V(fnmadd)(n, V(set1)(0.693147182f), x));
  const float series[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
  floats p = V(set1)(1.0f / 720);
  UNROLL for (int i = 0; i < 6; i++) p = V(fmadd)(p, r, V(set1)(series[i]));
  return times_power_of_2(p, n, biased);
}

static inline floats row_max(const float *x, int cols) {
  floats top[4];
  UNROLL for (int i = 0; i < 4; i++) top[i] = V(loadu)(x + i * LANES);
  for (int c = 4 * LANES; c < cols; c += 4 * LANES)
    UNROLL for (int i = 0; i < 4; i++) top[i] = V(max)(top[i], V(loadu)(x + c + i * LANES));
  floats all = V(max)(V(max)(top[0], top[1]), V(max)(top[2], top[3]));
  float found = all[0];
  for (int i = 1; i < LANES; i++) found = all[i] > found ? all[i] : found;
  return V(set1)(found);
}

// `cols` is a multiple of 64. A row's exponentials stay in the cache. While they are computed, the next row
// is fetched and the last is written past the cache, so that memory is never idle.
void softmax(const float *x, float *y, int rows, int cols, int threads) {
  // The floats before the first whole cache line of each row of y.
  const int head = -(uintptr_t)y % 64 / sizeof(float);
#pragma omp parallel num_threads(threads)
  {
    const size_t part = omp_get_thread_num(), parts = omp_get_num_threads();
    const size_t first = rows * part / parts, end = rows * (part + 1) / parts;
    _Alignas(64) float kept[cols];
    float scale = 0;
    for (size_t row = first; row < end; row++) {
      const float *in = x + row * cols;
      float *last = row > first ? y + (row - 1) * cols : NULL;
      floats top = row_max(in, cols), totals = {0};
      if (last) {
        for (int c = 0; c < head; c++) last[c] = kept[c] * scale;
        for (int c = cols - 16 + head; c < cols; c++) last[c] = kept[c] * scale;
      }
      for (int line = 0; line < cols; line += 16) {
        _mm_prefetch((const char *)(in + cols + line), _MM_HINT_T1);
        if (last && line + 16 < cols)
          UNROLL for (int i = 0; i < 16; i += LANES)
            V(stream)(last + head + line + i, V(loadu)(kept + head + line + i) * scale);
        UNROLL for (int i = 0; i < 16; i += LANES) {
          floats e = exp_of_negative(V(loadu)(in + line + i) - top);
          V(store)(kept + line + i, e);
          totals += e;
        }
      }
      float total = 0;
      for (int i = 0; i < LANES; i++) total += totals[i];
      scale = 1 / total;
    }
    if (first < end)
      for (int c = 0; c < cols; c++) y[(end - 1) * cols + c] = kept[c] * scale;
    _mm_sfence();
  }
}

// `to` is aligned to 64 bytes, and `size` is a multiple of 16. The stores go past the cache.
void copy(const float *from, float *to, int size, int threads) {
#pragma omp parallel num_threads(threads)
  {
#pragma omp for schedule(static) nowait
    for (int line = 0; line < size; line += 16)
      UNROLL for (int i = 0; i < 16; i += LANES) V(stream)(to + line + i, V(loadu)(from + line + i));
    _mm_sfence();
  }
}
