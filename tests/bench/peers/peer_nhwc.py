"""Each workload as PyTorch runs it on channels-last tensors, which is often its faster layout."""

from functools import partial

import peer_torch

VERSION = "PyTorch channels-last"
prepare = partial(peer_torch.prepare, channels_last=True)
