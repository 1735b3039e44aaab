#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace hotforge {

/// What a program is compiled for. Metal is only ever printed as source.
enum class DeviceKind : uint8_t { Cpu, OpenCl, Cuda, Metal };

constexpr std::array<std::string_view, 4> kDeviceNames = {"cpu", "opencl", "cuda", "metal"};

constexpr std::string_view device_name(DeviceKind device) { return kDeviceNames[static_cast<int>(device)]; }

}  // namespace hotforge
