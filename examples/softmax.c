// Launches softmax on a GPU from the generated header alone, and checks the result.
//
//   cubec compile examples/softmax.cube --target ptx --header softmax.h
//   cc -I. examples/softmax.c -ldl -lm -o softmax && ./softmax
//
// To see a fault, compile with --mode validate and run `./softmax 65`, which launches one row too many.
#include <math.h>

#include "softmax.h"

enum { ROWS = 64, COLS = 1000, SIZE = ROWS * COLS };

static float x[SIZE], y[SIZE];

static bool is_softmax(const float *row, const float *result) {
  double sum = 0;
  for (int c = 0; c < COLS; c++) sum += exp(row[c]);
  for (int c = 0; c < COLS; c++)
    if (!(fabs(result[c] * sum / exp(row[c]) - 1) < 1e-5)) return false;
  return true;
}

int main(int argc, char **argv) {
  const uint64_t cubes = argc > 1 ? strtoul(argv[1], NULL, 10) : (uint64_t)ROWS;
  cubec_error error;
  cubecuda_softmax_kernel softmax;
  float *gpu_x, *gpu_y;
  for (int i = 0; i < SIZE; i++) x[i] = (float)(i * 7 % 251) / 25, y[i] = NAN;

  // Every status but CUBEC_OK is true. The null stream is the default one.
  if (cubecuda_softmax_load(&softmax, &error) ||
      !(gpu_x = (float *)cubecuda_alloc(sizeof x, &error)) ||
      !(gpu_y = (float *)cubecuda_alloc(sizeof y, &error)) ||
      cubecuda_copy(gpu_x, x, sizeof x, &error) ||
      cubecuda_copy(gpu_y, y, sizeof y, &error) ||
      cubecuda_softmax_launch(&softmax, NULL, cubes, 1, 1, gpu_x, SIZE, gpu_y, SIZE, COLS, &error) ||
      cubecuda_copy(y, gpu_y, sizeof y, &error)) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  cubecuda_free(gpu_x);
  cubecuda_free(gpu_y);
  cubecuda_softmax_unload(&softmax);

  int right = 0;
  for (int r = 0; r < ROWS; r++) right += is_softmax(x + r * COLS, y + r * COLS);
  printf("%d of %d rows are right\n", right, ROWS);
  return right == ROWS ? 0 : 1;
}
