"""Data-parallel PyTorch training over gradkv, with no process group."""

from gradkv.torch._data_parallel import DataParallel
from gradkv.torch._hook import HookState, all_reduce_hook
from gradkv.torch._loader import DataLoader
from gradkv.torch._sampler import BatchSampler

__all__ = ["BatchSampler", "DataLoader", "DataParallel", "HookState", "all_reduce_hook"]
