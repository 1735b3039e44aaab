/* Simulates a pendulum under the controller of controller.py. No call allocates or starts a thread. */

#include <math.h>
#include <stdio.h>

#include "controller.h"

static char workspace[controller_WORKSPACE_BYTES];

int main(void) {
  const float step = 0.02F;
  const float gravity = 9.81F;
  float state[2] = {3.0F, 0.0F};
  for (int tick = 0; tick < 500; ++tick) {
    float torque = 0;
    const void* inputs[] = {state, &gravity};
    void* outputs[] = {&torque};
    const int status = controller_run_in(inputs, outputs, workspace);
    if (status != 0) {
      fprintf(stderr, "%s\n", controller_status_text(status));
      return 1;
    }
    state[1] += step * (gravity * sinf(state[0]) + torque);
    state[0] += step * state[1];
    if (tick % 50 == 49)
      printf("%4.1f s: height %+.3f, torque %+.2f\n", step * (float)(tick + 1), cosf(state[0]), torque);
  }
  return 0;
}
