#include "tests/fuzz/mutate_message.h"

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "google/protobuf/descriptor.h"

namespace gradkv::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

constexpr auto kLongNames = std::to_array<size_t>({255, 256, 1024, 1025, 4097, 70'000});

// One field of a message. If it is repeated, the changes are to one element.
class FieldMutator {
 public:
  FieldMutator(Message& message, const FieldDescriptor* field,
               std::span<const std::string_view> words, Dice& dice)
      : message_(message), field_(field), words_(words), dice_(dice) {}

  // Mostly on a field that is set, since the others are seldom read.
  static void ChangeAny(Message& message, std::span<const std::string_view> words, Dice& dice) {
    const int count = message.GetDescriptor()->field_count();
    if (count == 0) return;
    std::vector<const FieldDescriptor*> set;
    message.GetReflection()->ListFields(message, &set);
    const FieldDescriptor* field = set.empty() || dice.OneIn(4)
                                       ? message.GetDescriptor()->field(dice.Below(count))
                                       : dice.Pick(set);
    FieldMutator(message, field, words, dice).Change();
  }

 private:
  int size() const { return reflection_.FieldSize(message_, field_); }

  void Change() {
    if (dice_.OneIn(16)) return reflection_.ClearField(&message_, field_);
    if (!field_->is_repeated()) return Set();
    index_ = size() == 0 || dice_.OneIn(4) ? size() : static_cast<int>(dice_.Below(size()));
    if (index_ < size() && dice_.OneIn(6)) {
      reflection_.SwapElements(&message_, field_, index_, size() - 1);
      return reflection_.RemoveLast(&message_, field_);
    }
    Set();
    for (size_t more = dice_.OneIn(12) ? 28 + dice_.Below(8) : 0; more > 0; --more) {
      index_ = size();
      Set();
    }
  }

  // An index past the end adds an element.
  template <typename T, typename Setter>
  void Store(T value, Setter set, auto set_element, Setter add) {
    if (!field_->is_repeated()) return (reflection_.*set)(&message_, field_, std::move(value));
    if (index_ == size()) return (reflection_.*add)(&message_, field_, std::move(value));
    (reflection_.*set_element)(&message_, field_, index_, std::move(value));
  }

  int64_t NewInteger(auto get, auto get_element) {
    if (!field_->is_repeated()) return dice_.EdgeInteger((reflection_.*get)(message_, field_));
    if (index_ == size()) return dice_.OneIn(2) ? 1 : dice_.EdgeInteger();
    return dice_.EdgeInteger((reflection_.*get_element)(message_, field_, index_));
  }

  std::string NewString() {
    if (field_->type() == FieldDescriptor::TYPE_BYTES) return std::string(dice_.Below(20), 'b');
    return dice_.OneIn(6) ? std::string(dice_.Pick(kLongNames), 'n')
                          : std::string(dice_.Pick(words_));
  }

  Message& Inner() {
    if (!field_->is_repeated()) return *reflection_.MutableMessage(&message_, field_);
    if (index_ < size()) return *reflection_.MutableRepeatedMessage(&message_, field_, index_);
    Message& added = *reflection_.AddMessage(&message_, field_);
    if (index_ > 0) {
      added.CopyFrom(reflection_.GetRepeatedMessage(message_, field_, dice_.Below(index_)));
    }
    return added;
  }

  void Set() {
    using R = Reflection;
    switch (field_->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return Store<int32_t>(NewInteger(&R::GetInt32, &R::GetRepeatedInt32), &R::SetInt32,
                              &R::SetRepeatedInt32, &R::AddInt32);
      case FieldDescriptor::CPPTYPE_UINT32:
        return Store<uint32_t>(NewInteger(&R::GetUInt32, &R::GetRepeatedUInt32), &R::SetUInt32,
                               &R::SetRepeatedUInt32, &R::AddUInt32);
      case FieldDescriptor::CPPTYPE_INT64:
        return Store<int64_t>(NewInteger(&R::GetInt64, &R::GetRepeatedInt64), &R::SetInt64,
                              &R::SetRepeatedInt64, &R::AddInt64);
      case FieldDescriptor::CPPTYPE_UINT64:
        return Store<uint64_t>(NewInteger(&R::GetUInt64, &R::GetRepeatedUInt64), &R::SetUInt64,
                               &R::SetRepeatedUInt64, &R::AddUInt64);
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return Store(dice_.EdgeDouble(), &R::SetDouble, &R::SetRepeatedDouble, &R::AddDouble);
      case FieldDescriptor::CPPTYPE_FLOAT:
        return Store<float>(dice_.EdgeDouble(), &R::SetFloat, &R::SetRepeatedFloat, &R::AddFloat);
      case FieldDescriptor::CPPTYPE_BOOL:
        return Store(!dice_.OneIn(4), &R::SetBool, &R::SetRepeatedBool, &R::AddBool);
      case FieldDescriptor::CPPTYPE_ENUM:
        return Store<int>(dice_.OneIn(8) ? dice_.EdgeInteger()
                                         : dice_.Below(field_->enum_type()->value_count() + 1),
                          &R::SetEnumValue, &R::SetRepeatedEnumValue, &R::AddEnumValue);
      case FieldDescriptor::CPPTYPE_STRING:
        return Store<std::string, decltype(&R::AddString)>(NewString(), &R::SetString,
                                                           &R::SetRepeatedString, &R::AddString);
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return ChangeAny(Inner(), words_, dice_);
    }
  }

  Message& message_;
  const Reflection& reflection_ = *message_.GetReflection();
  const FieldDescriptor* const field_;
  const std::span<const std::string_view> words_;
  Dice& dice_;
  int index_ = 0;
};

}  // namespace

void MutateMessage(Message& message, std::span<const std::string_view> words, Dice& dice) {
  do {
    FieldMutator::ChangeAny(message, words, dice);
  } while (dice.OneIn(3));
}

}  // namespace gradkv::fuzz
