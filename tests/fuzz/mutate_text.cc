#include "tests/fuzz/mutate_text.h"

#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace gradkv::fuzz {
namespace {

constexpr size_t kMostTextBytes = size_t{256} << 10;

constexpr auto kStrays = std::to_array<std::string_view>(
    {" ",      "\t",     "\n",      "\r\n", "\r",
     ",",      ";",      ":",       "\"",   "\\",
     "#",      "-",      ".",       "(",    "[",
     "]",      "{",      "}",       "<",    ">",
     "\uFEFF", "\u00A0", "\x1B[0m", "\xFF", std::string_view("\0", 1)});

struct Piece {
  size_t begin;
  size_t size;
};

// The first run of bytes that `belong` which ends after a random place. It may be empty.
Piece FindRun(std::string_view text, Dice& dice, bool (*belong)(unsigned char)) {
  size_t begin = dice.Below(text.size() + 1);
  while (begin < text.size() && !belong(text[begin])) ++begin;
  size_t end = begin;
  while (begin > 0 && belong(text[begin - 1])) --begin;
  while (end < text.size() && belong(text[end])) ++end;
  return {begin, end - begin};
}

// A word, a number or a line.
Piece FindPiece(std::string_view text, Dice& dice) {
  if (dice.OneIn(4)) return FindRun(text, dice, [](unsigned char c) { return c != '\n'; });
  return FindRun(text, dice, dice.OneIn(2) ? absl::ascii_isdigit : absl::ascii_isalnum);
}

std::string NewWord(std::string_view text, std::span<const std::string_view> words, Dice& dice) {
  switch (dice.Below(6)) {
    case 0:
    case 1:
      return absl::StrCat(dice.EdgeInteger());
    case 2:
      return absl::StrCat(dice.EdgeDouble());
    case 3: {
      const Piece other = FindPiece(text, dice);
      return std::string(text.substr(other.begin, other.size));
    }
    default:
      return std::string(dice.Pick(words));
  }
}

void ChangeTextOnce(std::string& text, std::span<const std::string_view> words, Dice& dice) {
  const Piece piece = FindPiece(text, dice);
  const std::string old = text.substr(piece.begin, piece.size);
  const size_t place = dice.Below(text.size() + 1);
  switch (dice.Below(12)) {
    case 0:
      if (place < text.size()) text[place] = static_cast<char>(text[place] ^ (1 << dice.Below(8)));
      break;
    case 1:
      text.erase(place, dice.OneIn(3) ? text.size() : 1 + dice.Below(16));
      break;
    case 2:
      text.erase(piece.begin, piece.size);
      break;
    case 3:
      text.insert(place, dice.Pick(kStrays));
      break;
    case 4:
      text.insert(piece.begin, dice.Pick(kStrays));
      break;
    case 5: {
      const std::string more = dice.OneIn(2) ? old + "\n" : std::string(dice.Pick(words)) + " ";
      for (size_t left = dice.OneIn(4) ? dice.Below(300) : 1; left > 0; --left) {
        if (text.size() < kMostTextBytes) text.insert(piece.begin, more);
      }
      break;
    }
    case 6:
    case 7:
    case 8:
      text.replace(piece.begin, piece.size, NewWord(text, words, dice));
      break;
    default:  // Everywhere, so that what must agree still does.
      const std::string word = NewWord(text, words, dice).substr(0, 32);
      if (!old.empty()) absl::StrReplaceAll({{old, word}}, &text);
  }
  if (text.size() > kMostTextBytes) text.resize(kMostTextBytes);
}

}  // namespace

void MutateText(std::string& text, std::span<const std::string_view> words, Dice& dice) {
  do {
    ChangeTextOnce(text, words, dice);
  } while (dice.OneIn(2));
}

}  // namespace gradkv::fuzz
