#ifndef GRADKV_DEVICE_SUM_PACKING_H_
#define GRADKV_DEVICE_SUM_PACKING_H_

#include <span>
#include <vector>

#include "device/device.h"
#include "device/sum_launch.h"

namespace gradkv {

// Fills each launch before it begins another. Empty sums are left out.
std::vector<SumLaunch> PackSums(DType dtype, std::span<const Sum> sums);

}  // namespace gradkv

#endif  // GRADKV_DEVICE_SUM_PACKING_H_
