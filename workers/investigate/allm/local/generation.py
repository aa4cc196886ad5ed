"""Greedy decoding under a grammar."""

import threading
import time
from collections.abc import Sequence

import llguidance.hf
import torch
from llguidance import LLMatcher

from earwitness_core.errors import OrchestratorError
from workers.investigate.allm.chat import Chat, Deadline, Form, Part, one_line
from workers.investigate.allm.local.network import Network
from workers.investigate.allm.local.reader import Reader

_TAIL_TOKENS = 24  # more than any stop string has


class LocalModel:
    def __init__(self, name: str, network: Network, max_tokens: int, threads: int) -> None:
        self.name, self.network, self.max_tokens, self.threads = name, network.eval(), max_tokens, threads
        self.end_token: int = (network.tokens(network.reply_end) or [network.tokenizer.eos_token_id])[0]
        size = network.decoder.get_input_embeddings().num_embeddings
        self.vocabulary = llguidance.hf.from_tokenizer(network.tokenizer, size, self.end_token, slices=[])
        # One reply at a time, so that however many investigations wait, screening keeps its share of the processor.
        self.busy = threading.Lock()

    def chat(self, system: str, deadline: Deadline) -> Chat:
        return _LocalChat(self, system, deadline)


class _LocalChat:
    def __init__(self, model: LocalModel, system: str, deadline: Deadline) -> None:
        self._model, self._network, self._deadline = model, model.network, deadline
        self._system: str | None = system
        self._reader = Reader(self._network)

    def ask(self, prompt: Sequence[Part], form: Form) -> str:
        asked_at = time.monotonic()
        with self._model.busy, torch.inference_mode():
            # Waiting for the lock does not count against the deadline, or a result would depend on other files.
            self._deadline.extend(time.monotonic() - asked_at)
            torch.set_num_threads(self._model.threads)  # the setting belongs to the calling thread
            try:
                self._reader.add(self._network.embed_prompt(self._system, prompt))
                reply = self._generate(form)
            except RuntimeError as error:
                raise OrchestratorError(f"the language model failed: {one_line(error)}") from error
            self._system = None
            self._reader.add(self._network.read(self._network.reply_end))
            return reply

    def _generate(self, form: Form) -> str:
        """Tokens that the grammar forces cost no step of their own: they are read along with the next choice."""
        matcher = self._matcher(form)
        tokens: list[int] = []
        while not (matcher and matcher.is_stopped()):
            chosen = (matcher and matcher.compute_ff_tokens()) or [self._choose(matcher, form, tokens)]
            if chosen == [self._model.end_token]:
                break
            if matcher and not matcher.consume_tokens(chosen):
                raise OrchestratorError(f"the reply's grammar failed: {matcher.get_error().splitlines()[0]}")
            tokens += chosen
            self._reader.add_tokens(chosen)
            if form.stop and any(stop in self._text(tokens[-_TAIL_TOKENS:]) for stop in form.stop):
                break
            if len(tokens) > self._model.max_tokens:
                raise OrchestratorError(f"the language model's reply was cut off at {self._model.max_tokens} tokens")
        return self._text(tokens)

    def _text(self, tokens: list[int]) -> str:
        return str(self._network.tokenizer.decode(tokens))

    def _matcher(self, form: Form) -> LLMatcher | None:
        if form.pattern:
            return LLMatcher(self._model.vocabulary, LLMatcher.grammar_from_regex(form.pattern), log_level=0)
        if form.schema:
            grammar = LLMatcher.grammar_from_json_schema(form.schema, {"whitespace_flexible": False})
            return LLMatcher(self._model.vocabulary, grammar, log_level=0)
        return None

    def _choose(self, matcher: LLMatcher | None, form: Form, tokens: list[int]) -> int:
        self._deadline.left_s()
        guessed = self._network.tokens(form.guess(self._text(tokens))) if form.guess else []
        hidden = self._reader.state(guessed[len(tokens) :] if guessed[: len(tokens)] == tokens else [])
        if matcher is None:
            return int(self._network.head(hidden).argmax())
        bias = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
        allowed = bias.nonzero()[:, 0].to(hidden.device)
        return int(allowed[(self._network.head.weight[allowed] @ hidden).argmax()])
