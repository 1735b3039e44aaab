// The table of the Layouts extension, in the form of functions.inc.
// clang-format off
FUNCTION(Layouts_MemoryLayout_Destroy, layout, PJRT_Layouts_MemoryLayout* layout;)
FUNCTION(Layouts_MemoryLayout_Serialize, serialized_layout_deleter, PJRT_Layouts_MemoryLayout* layout; const char* serialized_bytes; size_t serialized_bytes_size; PJRT_Layouts_SerializedLayout* serialized_layout; void (*serialized_layout_deleter)(PJRT_Layouts_SerializedLayout*);)
FUNCTION(Layouts_PJRT_Client_GetDefaultLayout, layout, PJRT_Client* client; PJRT_Buffer_Type type; const int64_t* dims; size_t num_dims; PJRT_Layouts_MemoryLayout* layout;)
FUNCTION(Layouts_PJRT_Buffer_MemoryLayout, layout, PJRT_Buffer* buffer; PJRT_Layouts_MemoryLayout* layout;)
FUNCTION(Layouts_PJRT_Topology_GetDefaultLayout, layout, PJRT_TopologyDescription* topology_description; PJRT_Buffer_Type type; const int64_t* dims; size_t num_dims; PJRT_Layouts_MemoryLayout* layout;)
FUNCTION(Layouts_PJRT_Executable_GetOutputLayouts, layouts, PJRT_Executable* executable; size_t num_outputs; PJRT_Layouts_MemoryLayout** layouts;)
FUNCTION(Layouts_PJRT_Executable_GetParameterLayouts, layouts, PJRT_Executable* executable; size_t num_parameters; PJRT_Layouts_MemoryLayout** layouts;)
// clang-format on
