#pragma once

// All of hotforge. Every failure is reported by throwing a std::runtime_error that names the cause and the place.

#include "hotforge/code_generator.h"
#include "hotforge/graph.h"
#include "hotforge/graph_builder.h"
#include "hotforge/jit_compiler.h"
#include "hotforge/passes.h"
#include "hotforge/pjrt_client.h"
#include "hotforge/tensor.h"
