// The table of the Shardings extension, in the form of functions.inc.
// clang-format off
FUNCTION(Shardings_PJRT_Executable_ParameterShardings, sharding_sizes, PJRT_Executable* executable; size_t num_parameters; const char* const* shardings; const size_t* sharding_sizes;)
FUNCTION(Shardings_PJRT_Executable_OutputShardings, sharding_sizes, PJRT_Executable* executable; size_t num_outputs; const char* const* shardings; const size_t* sharding_sizes;)
// clang-format on
