#include "fuser/cache/build_id.h"

#include <link.h>

#include <algorithm>
#include <span>

namespace fusewire {
namespace {

using ProgramHeader = ElfW(Phdr);
using NoteHeader = ElfW(Nhdr);

std::string findAmongNotes(const char* begin, const ProgramHeader& segment) {
  const size_t alignment = std::max<size_t>(segment.p_align, 4);
  const auto aligned = [&](size_t bytes) {
    return (bytes + alignment - 1) / alignment * alignment;
  };
  for (size_t offset = 0; offset + sizeof(NoteHeader) <= segment.p_memsz;) {
    const auto* note = reinterpret_cast<const NoteHeader*>(begin + offset);
    const size_t contents = offset + aligned(sizeof(NoteHeader) + note->n_namesz);
    if (note->n_type == NT_GNU_BUILD_ID) {
      return {begin + contents, note->n_descsz};
    }
    offset = contents + aligned(note->n_descsz);
  }
  return "";
}

int readIfOurs(dl_phdr_info* file, size_t /*size*/, void* result) {
  const std::span<const ProgramHeader> segments(file->dlpi_phdr, file->dlpi_phnum);
  const uintptr_t ours = reinterpret_cast<uintptr_t>(&readIfOurs) - file->dlpi_addr;
  const bool isOurs = std::ranges::any_of(segments, [&](const ProgramHeader& segment) {
    return segment.p_type == PT_LOAD && ours - segment.p_vaddr < segment.p_memsz;
  });
  auto& id = *static_cast<std::string*>(result);
  for (const ProgramHeader& segment : segments) {
    if (isOurs && segment.p_type == PT_NOTE && id.empty()) {
      id =
          findAmongNotes(reinterpret_cast<const char*>(file->dlpi_addr + segment.p_vaddr), segment);
    }
  }
  return isOurs ? 1 : 0;
}

}  // namespace

const std::string& buildId() {
  static const std::string& id = *[] {
    auto* found = new std::string;  // Threads may outlive static objects.
    dl_iterate_phdr(readIfOurs, found);
    return found;
  }();
  return id;
}

}  // namespace fusewire
