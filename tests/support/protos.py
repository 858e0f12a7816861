"""Protobuf schemas, built without protoc."""

import base64

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Field = descriptor_pb2.FieldDescriptorProto


def proto_file(name, imports=(), syntax="proto3", **messages):
    """A message maps names to types, such as "repeated double" or ".Place", or to nested ones."""
    file = descriptor_pb2.FileDescriptorProto(name=name, dependency=imports, syntax=syntax)
    for message, members in messages.items():
        _fill(file.message_type.add(name=message), members, syntax)
    return file


def _fill(message, members, syntax):
    for number, (name, kind) in enumerate(members.items(), 1):
        if isinstance(kind, dict):
            _fill(nested := message.nested_type.add(name=name), kind, syntax)
            if name.endswith("Entry"):
                nested.options.map_entry = True
            continue
        if isinstance(kind, tuple):
            values = [{"name": symbol, "number": n} for n, symbol in enumerate(kind)]
            message.enum_type.add(name=name, value=values)
            continue
        label, _, kind = kind.rpartition(" ")
        field = message.field.add(name=name, number=number)
        field.label = Field.LABEL_REPEATED if label == "repeated" else Field.LABEL_OPTIONAL
        if kind.startswith("."):
            field.type_name = kind
        else:
            field.type = Field.Type.Value(f"TYPE_{kind.upper()}")
        if label == "optional" and syntax == "proto3":
            field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
            message.oneof_decl.add(name=f"_{name}")


def message_classes(*files):
    """The classes of the last file's messages, by name. A file may also be a generated module."""
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        is_module = not hasattr(file, "SerializeToString")
        data = file.DESCRIPTOR.serialized_pb if is_module else file.SerializeToString()
        added = pool.AddSerializedFile(data)
    kinds = list(added.message_types_by_name.values())
    for kind in kinds:
        kinds += kind.nested_types
    return {kind.full_name: message_factory.GetMessageClass(kind) for kind in kinds}


def proto_document(file):
    return {"schemaType": "PROTOBUF", "schema": base64.b64encode(file.SerializeToString()).decode()}
