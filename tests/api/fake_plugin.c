/* A PJRT plugin of the version in FAKE_PJRT_VERSION. An old one has a short table. Making a client fails, with the
   value of the first option as the message. */

#include <stdlib.h>

#include "../../src/pjrt/abi.h"

static PJRT_Error* initialize(PJRT_Plugin_Initialize_Args* args) {
  (void)args;
  return NULL;
}

static PJRT_Error* create(PJRT_Client_Create_Args* args) { return (PJRT_Error*)args->create_options; }

static void message(PJRT_Error_Message_Args* args) {
  args->message = ((const PJRT_NamedValue*)args->error)->string_value;
  args->message_size = ((const PJRT_NamedValue*)args->error)->value_size;
}

// NOLINTNEXTLINE(readability-identifier-naming)
__attribute__((visibility("default"))) const PJRT_Api* GetPjrtApi(void) {
  static PJRT_Api api = {
      .PJRT_Plugin_Initialize = initialize, .PJRT_Client_Create = create, .PJRT_Error_Message = message};
  char* rest = getenv("FAKE_PJRT_VERSION");
  if (rest == NULL) return NULL;
  api.pjrt_api_version.major_version = (int)strtol(rest, &rest, 10);
  api.pjrt_api_version.minor_version = (int)strtol(rest + 1, NULL, 10);
  api.struct_size = api.pjrt_api_version.minor_version > 50 ? sizeof(api) : offsetof(PJRT_Api, PJRT_Client_Create);
  return &api;
}
