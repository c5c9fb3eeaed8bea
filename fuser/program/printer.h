#pragma once

#include <string>

#include "fuser/program/program.h"

namespace fusewire {

/// One line for each instruction, with regions indented and literals in place. It is for people.
std::string toString(const Program& program);

}  // namespace fusewire
