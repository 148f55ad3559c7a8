import numpy as np

import gradkv


def test_batches_under_ever_new_names_stay_within_the_memory_limit(serve):
    daemon = serve("--memory-limit", "8MiB")
    size = 1 << 17
    with gradkv.connect(daemon.address) as kv:
        for name in range(12):
            (batch,) = kv.batches(str(name), size=size, global_batch=size, shuffle=False, epochs=1)
            assert np.array_equal(batch.indices, np.arange(size))
        assert int(daemon.status()["memory_reserved"]) > 6 << 20
