/* Calls a built kernel from C:
 *
 *   akgpy build examples/bias_layer_norm.json -o liblayer_norm.so
 *   cc examples/call_from_c.c -I. -L. -llayer_norm -Wl,-rpath,. -o call_from_c && ./call_from_c
 */
#include <stdio.h>

#include "layer_norm.h"

enum { ROWS = 1024, COLUMNS = 768 };

static float x[ROWS * COLUMNS], y[ROWS * COLUMNS], bias[COLUMNS], scale[COLUMNS], shift[COLUMNS];

int main(void) {
  for (int k = 0; k < ROWS * COLUMNS; k++) x[k] = k % 17;
  for (int k = 0; k < COLUMNS; k++) bias[k] = k % 3, scale[k] = 2, shift[k] = 5;

  layer_norm_program *program;
  const char *error = layer_norm_open(&program);
  if (!error) error = layer_norm_run(program, x, bias, scale, shift, y);
  if (error) {
    fprintf(stderr, "%s\n", error);
    return 1;
  }
  layer_norm_close(program);

  double sum = 0, squares = 0;
  for (int k = 0; k < ROWS * COLUMNS; k++) sum += y[k], squares += (y[k] - 5) * (y[k] - 5);
  printf("mean %.3f, variance %.3f\n", sum / (ROWS * COLUMNS), squares / (ROWS * COLUMNS));
  return 0;
}
