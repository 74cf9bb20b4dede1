"""`TokenMeanModel`: a model whose loss and metrics are means over real tokens."""

from typing import Any

import keras
from keras import ops, tree

from keras_samplers import backend
from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.models import model_io
from keras_samplers.models.adapters.choice import primary_model


class TokenMeanModel(keras.Model):
    """Reports `sum(weight * loss) / sum(weight)` over all tokens of the data.

    Keras divides a batch's loss by its padded size, and then averages the batches by
    their rows. That result depends on the padding and on the batch size.

    Attributes:
        model: The language model, which a subclass sets.
    """

    model: keras.Model

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._mean_loss = keras.metrics.Mean(name="loss")

    @property
    def metrics(self) -> list[keras.Metric]:
        others = [metric for metric in super().metrics if metric.name != "loss"]
        return [self._mean_loss, *others] if self.compiled else others

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Makes each metric a weighted one, since the others would count padding."""
        metrics = kwargs.pop("metrics", None)
        weighted_metrics = kwargs.pop("weighted_metrics", None)
        if metrics and weighted_metrics:
            if isinstance(metrics, dict) or isinstance(weighted_metrics, dict):
                expected = "left out if either is a dict; put all in `metrics`"
                raise ValueError(
                    complaint("weighted_metrics", expected, weighted_metrics)
                )
            metrics = [*metrics, *weighted_metrics]
        metrics = metrics or weighted_metrics
        super().compile(*args, weighted_metrics=metrics, **kwargs)
        # Keras wraps a name or a function in a `Mean`.
        self._metrics_are_means = all(
            isinstance(metric, keras.metrics.Mean)
            for metric in tree.flatten(metrics)
            if isinstance(metric, keras.Metric)
        )

    def compute_loss(
        self,
        x: Tree = None,
        y: Tree = None,
        y_pred: Tree = None,
        sample_weight: Tree = None,
        training: bool = True,
    ) -> Tensor:
        """Records the batch's loss, and returns what to minimize.

        That is the weighted sum divided by the number of tokens that count. Divided by
        the sum of the weights, a text's weight would cancel in a batch of its own.
        """
        weights = self._token_weights(x, y_pred, sample_weight)
        # On PyTorch, Keras multiplies the weights by an output's mask in place.
        copied = tree.map_structure(lambda w: w if w is None else w * 1, weights)
        keras_loss = super().compute_loss(x, y, y_pred, copied, training)
        loss_function = next(filter(None, tree.flatten(self.loss)), None)
        reduction = getattr(loss_function, "reduction", "sum_over_batch_size")
        total_weight, num_tokens, num_unmasked = _count(
            loss_function, y, model_io.main_output(self.model, y_pred), weights
        )

        # Under `tf.distribute`, Keras divides a mean by the number of replicas.
        share = 1 / self._num_replicas()
        penalty = sum(ops.sum(ops.cast(loss, "float32")) for loss in self.losses)
        token_loss = ops.sum(keras_loss) - share * penalty
        if reduction in ("sum_over_batch_size", "mean"):
            loss_sum = token_loss * num_unmasked / share
            keras_loss = share * (ops.divide_no_nan(loss_sum, num_tokens) + penalty)
        elif reduction == "mean_with_sample_weight":
            loss_sum = token_loss * total_weight / share
        else:
            loss_sum = token_loss
        mean = ops.divide_no_nan(loss_sum, total_weight) + penalty
        self._mean_loss.update_state(ops.stop_gradient(mean), total_weight)
        return keras_loss

    def compute_metrics(
        self, x: Tree, y: Tree, y_pred: Tree, sample_weight: Tree = None
    ) -> dict[str, Tensor]:
        weights = self._token_weights(x, y_pred, sample_weight)
        if self._metrics_are_means and _is_matrix(weights):
            # A `Mean` averages each row first. This makes sums of those averages, so
            # that batches of different lengths count by their tokens.
            length = ops.shape(model_io.main_output(self.model, y_pred))[1]
            weights = weights * ops.cast(length, "float32")
        return super().compute_metrics(x, y, y_pred, weights)

    def _token_weights(self, x: Tree, y_pred: Tree, sample_weight: Tree) -> Tree:
        """Weights `[batch, length]`, from those given and the inputs' padding mask.

        Weights that are given for each token, or for each output, stay as they are.
        """
        output = model_io.main_output(self.model, y_pred)
        if tree.is_nested(sample_weight) or len(getattr(output, "shape", ())) != 3:
            return sample_weight
        if sample_weight is not None:
            sample_weight = ops.cast(sample_weight, "float32")
        if _is_matrix(sample_weight) and sample_weight.shape[1] != 1:
            return sample_weight
        mask = model_io.padding_mask_in(primary_model(self.model), x)
        if mask is None and sample_weight is None:
            return None
        is_real = ops.ones_like(output[..., 0]) if mask is None else mask
        weights = ops.cast(ops.not_equal(ops.cast(is_real, "float32"), 0), "float32")
        if sample_weight is None:
            return weights
        if len(sample_weight.shape) == 1:
            sample_weight = ops.expand_dims(sample_weight, 1)
        return weights * sample_weight

    def _num_replicas(self) -> int:
        return backend.Replicas(self).count if backend.NAME == "tensorflow" else 1


@keras.saving.register_keras_serializable(package="keras_samplers")
def token_cross_entropy(targets: Tensor, output: Tensor) -> Tensor:
    """The loss of each token, for logits or for a softmax that no layer shows."""
    output = ops.cast(output, "float32")
    log_output = ops.log(ops.maximum(output, 1e-30))
    logits = ops.where(model_io.is_distribution(output), log_output, output)
    return keras.losses.sparse_categorical_crossentropy(
        targets, logits, from_logits=True
    )


def _is_matrix(weights: Tree) -> bool:
    return len(getattr(weights, "shape", ())) == 2


def _count(
    loss_function: object, y: Tree, output: Tensor, weights: Tree
) -> tuple[Tensor, Tensor, Tensor]:
    """Counts a batch's tokens, without those that `ignore_class` or a mask hides.

    Returns:
        The sum of their weights, the number whose weight is not 0, and their number.
    """
    output = tree.flatten(output)[0]
    unmasked = ops.ones_like(output[..., 0], "float32")
    config: dict[str, Any] = getattr(loss_function, "get_config", dict)()
    if config.get("ignore_class") is not None:
        targets = ops.reshape(tree.flatten(y)[0], ops.shape(unmasked))
        unmasked = ops.cast(ops.not_equal(targets, config["ignore_class"]), "float32")
    weights = tree.flatten(weights)[0]
    weighted = unmasked
    if weights is not None:
        weighted = ops.cast(weights, "float32")
        if len(weighted.shape) > len(unmasked.shape):
            weighted = ops.squeeze(weighted, -1)
        weighted = weighted * unmasked
    counted = ops.cast(ops.not_equal(weighted, 0), "float32")
    weighted_sum = _SumOfWeights("token_count", reduction="sum", dtype="float32")
    return (
        weighted_sum(weighted, output, weighted),
        weighted_sum(counted, output, counted),
        weighted_sum(unmasked, output, unmasked),
    )


class _SumOfWeights(keras.losses.Loss):
    """A loss of 1 at each token. Only a loss can read an output's Keras mask."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.ones_like(y_true)
