#include "fuser/runtime/outputs/output_builder.h"

namespace fusewire {

std::span<c10::IValue> Assembler::assemble(const Handover& handover, std::span<c10::IValue> results,
                                           const InputReader& inputs, const Subgraph& subgraph) {
  clear();
  for (const Handover::Object& object : handover.objects) {
    switch (object.kind) {
      case Handover::Object::Kind::Result:
        objects_.push_back(std::move(results[object.index]));
        break;
      case Handover::Object::Kind::Read:
        objects_.push_back(inputs[object.index]);
        break;
      case Handover::Object::Kind::Text:
        objects_.emplace_back(object.text);
        break;
      case Handover::Object::Kind::Tuple:
        objects_.push_back(makeTuple(object, subgraph));
        break;
    }
  }
  for (const Handover::Append& append : handover.appends) {
    inputs[append.list].toList().push_back(objects_[append.item]);
  }
  for (const Handover::ObjectId value : handover.values) {
    values_.push_back(objects_[value]);
  }
  objects_.clear();
  return values_;
}

void Assembler::clear() {
  objects_.clear();
  values_.clear();
}

c10::IValue Assembler::makeTuple(const Handover::Object& tuple, const Subgraph& subgraph) const {
  std::vector<c10::IValue> items;
  items.reserve(tuple.items.size());
  for (const Handover::ObjectId item : tuple.items) {
    items.push_back(objects_[item]);
  }
  const c10::TypePtr& type = subgraph.values[tuple.index]->type();
  if (type->expectRef<c10::TupleType>().name()) {
    return c10::ivalue::Tuple::createNamed(std::move(items), type);
  }
  return c10::ivalue::Tuple::create(std::move(items));
}

}  // namespace fusewire
