#pragma once

#include <span>
#include <string_view>

#include "support/containers.h"
#include "support/cpu.h"

/// Environment variables. Each reader throws on a value that it does not understand.
namespace hotforge {

/// Empty if it is not set.
std::string_view setting(const char* name);

/// A number from 1 to `most`. `what` names the text in the error.
int64_t parse_count(std::string_view what, std::string_view text, int64_t most);
int64_t count_setting(const char* name, int64_t unset, int64_t most);

/// The position of the value among `values`.
int64_t choice_setting(const char* name, std::span<const std::string_view> values, int64_t unset);
bool flag_setting(const char* name, bool unset);

/// HOTFORGE_NUM_THREADS, or else OMP_NUM_THREADS, or else the cores that the process may use.
int threads_setting();
/// The best that both the processor and HOTFORGE_ISA allow.
Isa isa_setting();

/// Prints a line, once, for each variable that starts like ours and is not. It is no error, because a later release may
/// know it.
void warn_of_unknown_settings();

}  // namespace hotforge
