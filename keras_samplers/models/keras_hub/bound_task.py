"""`BoundTask`: the base of the models that call a KerasHub task's layers themselves."""

from typing import Generic, TypeVar

from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters.base import Adapter

AdapterType = TypeVar("AdapterType", bound=Adapter)


class BoundTask(LanguageModel, Generic[AdapterType]):
    """Holds an adapter, and the arguments of its `bind`."""

    length: int

    def __init__(
        self, adapter: AdapterType, batch: Batch, length: int, config: SearchConfig
    ) -> None:
        self.vocab_size = adapter.vocab_size
        self.length = length
        self._adapter = adapter
        self._batch = batch
        self._config = config
