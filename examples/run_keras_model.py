"""Train a small convolutional network in Keras, and run it on the reference from TensorFlow's checkpoint.

Only `train_and_save` needs TensorFlow: pip install '.[tensorflow]'

Run: python examples/run_keras_model.py
"""

import tempfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

import reference_runtime as rr
from reference_runtime import ops

SIZE, CLASSES, EPSILON = 16, 3, 0.001
EACH_PIXEL, EVERY_OTHER = [1, 1, 1, 1], [1, 2, 2, 1]


def stripes(random: np.random.Generator, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Noisy images of horizontal, vertical or diagonal stripes, and which of those each has."""
    labels, (rows, columns) = random.integers(CLASSES, size=count), np.indices((SIZE, SIZE))
    waves = np.sin(np.stack([rows, columns, rows + columns])[labels] + random.uniform(0, 6, (count, 1, 1)))
    return (waves[..., None] + random.normal(0, 0.3, (count, SIZE, SIZE, 3))).astype("float32"), labels


def train_and_save(prefix: str, images: NDArray[Any], labels: NDArray[Any]) -> Any:
    """Returns the model, as a function from images to logits."""
    import tensorflow as tf

    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            layers.Input((SIZE, SIZE, 3)),
            layers.Conv2D(8, 3, strides=2, padding="same"),
            layers.BatchNormalization(momentum=0.5, epsilon=EPSILON),
            layers.ReLU(max_value=6),
            layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(8, 1, activation="gelu"),
            layers.AveragePooling2D(2),
            layers.Flatten(),
            layers.Dense(CLASSES),
        ]
    )
    model.compile(
        tf.keras.optimizers.Adam(0.03), tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    model.fit(images, labels, epochs=3, verbose=0)
    tf.train.Checkpoint(weights=model.weights).write(prefix)
    return model


def logits(weights: list[rr.Tensor], images: rr.Tensor) -> rr.Tensor:
    """The same layers, on the weights in Keras's order."""
    first, bias1, scale, offset, mean, variance, second, bias2, third, bias3, dense, bias4 = weights
    x = ops.bias_add(ops.conv2d(images, first, EVERY_OTHER, "SAME"), bias1)
    x = ops.relu6(
        ops.fused_batch_norm(x, scale, offset, mean, variance, epsilon=EPSILON, is_training=False).y
    )
    x = ops.relu(ops.bias_add(ops.depthwise_conv2d_native(x, second, EACH_PIXEL, "SAME"), bias2))
    x = ops.max_pool(x, EVERY_OTHER, EVERY_OTHER, "VALID")
    x = ops.bias_add(ops.conv2d(x, third, EACH_PIXEL, "VALID"), bias3)
    x = ops.avg_pool(x * (1 + ops.erf(x / 2**0.5)) / 2, EVERY_OTHER, EVERY_OTHER, "VALID")
    result: rr.Tensor = x.reshape(len(x), -1) @ dense + bias4
    return result


def main() -> None:
    random = np.random.default_rng(0)
    training, (images, labels) = stripes(random, 256), stripes(random, 100)
    with tempfile.TemporaryDirectory() as folder, rr.Context() as ctx:
        model = train_and_save(f"{folder}/model", *training)
        with rr.checkpoint.open(f"{folder}/model") as saved:
            names = [f"weights/{index}/.ATTRIBUTES/VARIABLE_VALUE" for index in range(12)]
            weights = [ctx.tensor(saved[name]) for name in names]
        ours, theirs = logits(weights, ctx.tensor(images)), np.asarray(model(images))
        print(f"accuracy {(ours.argmax(1) == labels).mean():.2f}")
        print(f"largest logit {abs(ours).max():.2f}, within {abs(ours - theirs).max():.1e} of Keras")


if __name__ == "__main__":
    main()
