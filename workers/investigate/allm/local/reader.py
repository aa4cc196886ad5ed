"""Feeds one chat's transcript to the decoder, in as few passes as it can."""

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import DynamicCache

from workers.investigate.allm.local.network import Network


class Reader:
    """A pass costs nearly as much for one token as for ten, so it decodes a guess speculatively, and rolls back."""

    def __init__(self, network: Network) -> None:
        self._network, self._cache = network, DynamicCache(config=network.decoder.config)
        self._unread: list[Tensor] = []
        self._state = torch.empty(0)
        self._ahead: deque[tuple[int, Tensor]] = deque()

    def add(self, embeddings: Tensor) -> None:
        if self._ahead:
            self._cache.crop(-len(self._ahead))
            self._ahead.clear()
        self._unread.append(embeddings)

    def add_tokens(self, tokens: Sequence[int]) -> None:
        for token in tokens:
            if self._ahead and self._ahead[0][0] == token:
                _, self._state = self._ahead.popleft()
            else:
                self.add(self._network.embed([token]))

    def state(self, guess: Sequence[int]) -> Tensor:
        """The decoder's last hidden state, after all that was added."""
        if self._unread:
            embeddings, self._unread = torch.cat([*self._unread, self._network.embed(guess)])[None], []
            states = self._network.decoder(inputs_embeds=embeddings, cache=self._cache, use_cache=True)
            self._state, *later = states.last_hidden_state[0, -len(guess) - 1 :]
            self._ahead = deque(zip(guess, later, strict=True))
        return self._state
