#ifndef GRADKV_EXAMPLES_DIGITS_RECIPE_H_
#define GRADKV_EXAMPLES_DIGITS_RECIPE_H_

namespace digits {

inline constexpr float kLearningRate = 0.5F;
inline constexpr int kGlobalBatch = 64;
inline constexpr int kEpochs = 20;

}  // namespace digits

#endif  // GRADKV_EXAMPLES_DIGITS_RECIPE_H_
