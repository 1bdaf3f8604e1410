// examples/softmax.cube in CUDA C++, for timing nvcc.
__device__ float cube_reduce(float *scratch, float value, bool use_max) {
  unsigned unit = threadIdx.x;
  scratch[unit] = value;
  __syncthreads();
  for (unsigned half = 128; half; half >>= 1) {
    if (unit < half) {
      float a = scratch[unit], b = scratch[unit + half];
      scratch[unit] = use_max ? fmaxf(a, b) : a + b;
    }
    __syncthreads();
  }
  float result = scratch[0];
  __syncthreads();
  return result;
}

extern "C" __global__ void softmax(const float *x, float *y, unsigned cols) {
  __shared__ float scratch[256];
  unsigned base = blockIdx.x * cols;
  float top = -INFINITY, sum = 0;
  for (unsigned c = threadIdx.x; c < cols; c += 256) top = fmaxf(top, x[base + c]);
  top = cube_reduce(scratch, top, true);
  for (unsigned c = threadIdx.x; c < cols; c += 256) sum += y[base + c] = expf(x[base + c] - top);
  float scale = 1 / cube_reduce(scratch, sum, false);
  for (unsigned c = threadIdx.x; c < cols; c += 256) y[base + c] *= scale;
}
