// The .cube kernels, op for op. Each takes their arguments, and then the shape of the first.
// As there, only fma fuses. Unlike there, an access has no bounds check unless the algorithm needs one.
#pragma OPENCL FP_CONTRACT OFF

#define KERNEL(x, y) kernel __attribute__((reqd_work_group_size(x, y, 1))) void
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)

KERNEL(256, 1) saxpy(global const float *x, global float *y, float a, ulong n) {
  size_t i = get_global_id(0);
  if (i < n) y[i] = fma(a, x[i], y[i]);
}

static float group_reduce(local float *scratch, float value, bool use_max) {
  size_t unit = get_local_id(0);
  scratch[unit] = value;
  SYNC();
  for (size_t span = 128; span > 0; span >>= 1) {
    if (unit < span) {
      float a = scratch[unit], b = scratch[unit + span];
      scratch[unit] = use_max ? fmax(a, b) : a + b;
    }
    SYNC();
  }
  float result = scratch[0];
  SYNC();
  return result;
}

KERNEL(256, 1) softmax(global const float *x, global float *y, uint cols, ulong height, ulong width) {
  local float scratch[256];
  size_t unit = get_local_id(0), base = get_group_id(0) * cols;
  float top = -INFINITY;
  for (size_t c = unit; c < cols; c += 256) top = fmax(top, x[base + c]);
  top = group_reduce(scratch, top, true);
  float total = 0.0f;
  for (size_t c = unit; c < cols; c += 256) {
    float e = exp(x[base + c] - top);
    y[base + c] = e;
    total += e;
  }
  float scale = 1.0f / group_reduce(scratch, total, false);
  for (size_t c = unit; c < cols; c += 256) y[base + c] *= scale;
}

KERNEL(32, 8) mandelbrot(global int *out, int limit, ulong side, ulong width) {
  size_t col = get_global_id(0), row = get_global_id(1);
  float cr = fma((float)(int)col, 3.0f / (int)side, -2.0f), ci = fma((float)(int)row, 2.0f / (int)side, -1.0f);
  float re = 0.0f, im = 0.0f;
  int steps = 0;
  for (; steps < limit; steps++) {
    float aa = re * re, bb = im * im;
    if (aa + bb > 4.0f) break;
    im = fma(re + re, im, ci);
    re = aa - bb + cr;
  }
  if (row < side && col < width) out[row * width + col] = steps;
}

// PoCL 3 has neither sub-groups nor float atomics: local memory and a compare-and-swap stand in.
KERNEL(256, 1) sum(global const float *x, volatile global uint *total, ulong n) {
  local float scratch[256];
  size_t unit = get_local_id(0);
  float mine = 0.0f;
  for (size_t k = get_global_id(0); k < n; k += get_global_size(0)) mine += x[k];
  scratch[unit] = mine;
  SYNC();
  if (unit % 32 == 0) {
    float part = 0.0f;
    for (size_t lane = 0; lane < 32; lane++) part += scratch[unit + lane];
    uint seen;
    do seen = *total;
    while (atomic_cmpxchg(total, seen, as_uint(as_float(seen) + part)) != seen);
  }
}

// For square matrices.
KERNEL(16, 16) matmul(global const float *a, global const float *b, global float *c, ulong n, ulong depth) {
  local float tile_a[16][16], tile_b[16][16];
  size_t x = get_local_id(0), y = get_local_id(1), col = get_global_id(0), row = get_global_id(1);
  float total = 0.0f;
  for (size_t k0 = 0; k0 < depth; k0 += 16) {
    tile_a[y][x] = row < n && k0 + x < depth ? a[row * depth + k0 + x] : 0.0f;
    tile_b[y][x] = k0 + y < depth && col < n ? b[(k0 + y) * n + col] : 0.0f;
    SYNC();
    // PoCL runs this twice as fast as the unrolled loop.
#pragma nounroll
    for (int k = 0; k < 16; k++) total = fma(tile_a[y][k], tile_b[k][x], total);
    SYNC();
  }
  if (row < n && col < n) c[row * n + col] = total;
}

KERNEL(256, 1) histogram(global const uchar *data, global uint *bins, ulong n) {
  local uint counts[256];
  size_t unit = get_local_id(0);
  counts[unit] = 0;
  SYNC();
  for (size_t i = get_global_id(0); i < n; i += get_global_size(0)) atomic_inc(&counts[data[i]]);
  SYNC();
  atomic_add(&bins[unit], counts[unit]);
}

KERNEL(32, 8) stencil(global const float *grid, global float *out, float rate, ulong rows, ulong cols) {
  size_t col = get_global_id(0), row = get_global_id(1);
  if (row < rows && col < cols) {
    size_t up = max(row, 1ul) - 1, down = min(row + 1, rows - 1);
    size_t left = max(col, 1ul) - 1, right = min(col + 1, cols - 1);
    float centre = grid[row * cols + col];
    float vertical = grid[up * cols + col] + grid[down * cols + col];
    float horizontal = grid[row * cols + left] + grid[row * cols + right];
    out[row * cols + col] = fma(rate, fma(centre, -4.0f, vertical + horizontal), centre);
  }
}

KERNEL(256, 1) nbody(global const float4 *bodies, global float4 *out, float softening, ulong n, ulong four) {
  local float4 tile[256];
  size_t unit = get_local_id(0), i = get_global_id(0);
  float4 mine = i < n ? bodies[i] : 0.0f;
  float ax = 0.0f, ay = 0.0f, az = 0.0f;
  for (size_t start = 0; start < n; start += 256) {
    tile[unit] = start + unit < n ? bodies[start + unit] : 0.0f;
    SYNC();
    for (int k = 0; k < 256; k++) {
      float4 other = tile[k];
      float dx = other.x - mine.x, dy = other.y - mine.y, dz = other.z - mine.z;
      float inverse = rsqrt(fma(dz, dz, fma(dy, dy, fma(dx, dx, softening))));
      float pull = other.w * (inverse * inverse * inverse);
      ax = fma(dx, pull, ax);
      ay = fma(dy, pull, ay);
      az = fma(dz, pull, az);
    }
    SYNC();
  }
  if (i < n) out[i] = (float4)(ax, ay, az, 0.0f);
}

static float normal_cdf(float d) {
  float t = 1.0f / fma(fabs(d), 0.2316419f, 1.0f);
  float series = fma(t, fma(t, 1.330274429f, -1.821255978f), 1.781477937f);
  series = t * fma(t, fma(t, series, -0.356563782f), 0.319381530f);
  float tail = exp(d * d * -0.5f) * 0.3989422804f * series;
  return d > 0.0f ? 1.0f - tail : tail;
}

KERNEL(256, 1) black_scholes(global const float *spots, global const float *strikes, global const float *years,
                             global float *calls, global float *puts, float rate, float volatility, ulong n) {
  size_t i = get_global_id(0);
  if (i < n) {
    float spot = spots[i], strike = strikes[i], time = years[i];
    float spread = volatility * sqrt(time);
    float d1 = fma(fma(volatility * volatility, 0.5f, rate), time, log(spot / strike)) / spread;
    float present = strike * exp(-(rate * time));
    float call = spot * normal_cdf(d1) - present * normal_cdf(d1 - spread);
    calls[i] = call;
    puts[i] = call - (spot - present);
  }
}

KERNEL(256, 1) tree_sum(global const float *x, global float *sums, ulong n) {
  local float scratch[256];
  size_t unit = get_local_id(0), i = get_global_id(0);
  scratch[unit] = i < n ? x[i] : 0.0f;
  SYNC();
  for (size_t span = 128; span > 0; span >>= 1) {
    if (unit < span) scratch[unit] += scratch[unit + span];
    SYNC();
  }
  if (unit == 0) sums[get_group_id(0)] = scratch[0];
}
