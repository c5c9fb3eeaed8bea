#include "loopnest/workspace_plan.h"

#include <algorithm>

#include "tensorexpr/builders.h"

namespace fusewire {
namespace {

struct Place {
  Device device;
  Expr byteOffset;
  Expr bytes;
  size_t busyUntil = 0;
};

Workspace& workspaceOf(Device device, std::vector<Workspace>& workspaces) {
  const auto found = std::ranges::find(workspaces, device, &Workspace::device);
  if (found != workspaces.end()) {
    return *found;
  }
  return workspaces.emplace_back(Workspace{.device = device, .bytes = indexConstant(0)});
}

}  // namespace

std::vector<Workspace> planWorkspaces(const std::vector<Temporary>& temporaries) {
  std::vector<Workspace> workspaces;
  std::vector<Place> places;
  for (const Temporary& temporary : temporaries) {
    Workspace& workspace = workspaceOf(temporary.device, workspaces);
    const Expr exactBytes = temporary.elements * byteSize(temporary.buffer.dtype);
    const Expr bytes = ceilDiv(exactBytes, kWorkspaceAlignment) * kWorkspaceAlignment;
    auto place = std::ranges::find_if(places, [&](const Place& each) {
      return each.device == temporary.device && each.bytes == bytes &&
             each.busyUntil < temporary.firstStep;
    });
    if (place == places.end()) {
      place = places.insert(place, {temporary.device, workspace.bytes, bytes});
      workspace.bytes = workspace.bytes + bytes;
    }
    place->busyUntil = temporary.lastStep;
    workspace.slots.push_back({temporary.buffer.name, place->byteOffset, temporary.elements});
  }
  return workspaces;
}

}  // namespace fusewire
