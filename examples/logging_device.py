"""A custom device that prints each op, and passes it on to another device.

Run: python examples/logging_device.py
"""

import numpy as np

import reference_runtime as rr


class LoggingDevice(rr.CustomDevice):
    """A tensor here wraps one on the underlying device."""

    def __init__(self, underlying: str) -> None:
        self.underlying = underlying

    def execute(self, op: rr.Op) -> list[rr.Tensor]:
        forwarded = self.context.new_op(op.name)
        forwarded.add_attrs(op)
        forwarded.set_device(self.underlying)
        for tensor in op.inputs:
            forwarded.add_input(self.unwrap(tensor) if self.holds(tensor) else tensor)
        outputs = forwarded.execute()
        print(f"{op.name}: {[x.shape for x in op.inputs]} -> {[y.shape for y in outputs]}")
        return [self.adopt(output) for output in outputs]

    def copy_to_device(self, tensor: rr.Tensor) -> rr.Tensor:
        print(f"copy in: {tensor.shape}")
        return self.adopt(tensor.to(self.underlying))

    def copy_from_device(self, tensor: rr.Tensor, device: str) -> rr.Tensor:
        print(f"copy out: {tensor.shape}")
        inner: rr.Tensor = self.unwrap(tensor)
        return inner.to(device)

    def adopt(self, tensor: rr.Tensor) -> rr.Tensor:
        return self.wrap(tensor, tensor.dtype, tensor.shape)


def main() -> None:
    with rr.Context() as ctx:
        logger = ctx.register_device(LoggingDevice("CPU:0"))
        x = ctx.tensor(np.ones((2, 3)), logger.name)
        total = ctx.variable(np.eye(2), device=logger.name)
        total.assign_add(x @ x.T)
        print(total.numpy().tolist())


if __name__ == "__main__":
    main()
