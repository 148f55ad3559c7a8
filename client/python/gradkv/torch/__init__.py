"""Data-parallel PyTorch training over gradkv, with no process group."""

from gradkv.torch._data_parallel import DataParallel
from gradkv.torch._elastic import Elastic
from gradkv.torch._embedding import Embedding
from gradkv.torch._hook import HookState, all_reduce_hook
from gradkv.torch._loader import DataLoader
from gradkv.torch._local_sgd import LocalSgd
from gradkv.torch._publishing import Publisher, load_published
from gradkv.torch._sampler import BatchSampler
from gradkv.torch._step import Step

__all__ = [
    "BatchSampler",
    "DataLoader",
    "DataParallel",
    "Elastic",
    "Embedding",
    "HookState",
    "LocalSgd",
    "Publisher",
    "Step",
    "all_reduce_hook",
    "load_published",
]
