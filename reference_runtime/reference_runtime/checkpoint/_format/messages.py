"""The protobuf messages of a checkpoint: the fields that we use, under TensorFlow's numbers.

They are built on import, because generated code ties a package to a protobuf version, and in a pool of
their own, because TensorFlow may have filled the default one.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

# By field number: "[repeated|optional] TYPE NAME", as in a proto3 file.
_MESSAGES = {
    "Version": {1: "int32 producer", 2: "int32 min_consumer", 3: "repeated int32 bad_consumers"},
    "BundleHeader": {1: "int32 num_shards", 2: "int32 endianness", 3: "Version version"},
    "Dimension": {1: "int64 size"},
    "Shape": {2: "repeated Dimension dim", 3: "bool unknown_rank"},
    "Extent": {1: "int64 start", 2: "optional int64 length"},
    "Slice": {1: "repeated Extent extent"},
    "BundleEntry": {
        1: "int32 dtype",
        2: "Shape shape",
        3: "int32 shard_id",
        4: "int64 offset",
        5: "int64 size",
        6: "fixed32 crc32c",
        7: "repeated Slice slices",
    },
    # The paths are strings in TensorFlow. As bytes they are written alike, and need not be UTF-8.
    "CheckpointState": {
        1: "bytes model_checkpoint_path",
        2: "repeated bytes all_model_checkpoint_paths",
        3: "repeated double all_model_checkpoint_timestamps",
        4: "double last_preserved_timestamp",
    },
}


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="checkpoint.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            *labels, kind, name = declaration.split()
            label = _Field.LABEL_REPEATED if "repeated" in labels else _Field.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
            if "optional" in labels:  # Only in a oneof does proto3 tell an absent number from 0.
                field.oneof_index = len(message.oneof_decl)
                message.oneof_decl.add(name=f"has_{name}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_classes = _build()
BundleHeader: Any = _classes["BundleHeader"]
BundleEntry: Any = _classes["BundleEntry"]
CheckpointState: Any = _classes["CheckpointState"]
