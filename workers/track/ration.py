"""A token bucket that limits how often one leg is investigated. It fills with the leg's audio, not with the clock."""

from workers.track.leg_state import LegState

_UNFAMILIAR_COST = 3
_ROUNDING = 1e-9


class Ration:
    def __init__(self, state: LegState, per_minute: float) -> None:
        self._state, self._per_minute = state, per_minute
        # Room for unfamiliar audio to pay, and still leave one for suspicious audio.
        self._capacity = max(per_minute, _UNFAMILIAR_COST + 1)

    def earn(self, duration_s: float) -> None:
        held = self._state.escalation_tokens
        self._state.escalation_tokens = (
            max(1.0, self._per_minute)
            if held is None
            else min(self._capacity, held + self._per_minute * duration_s / 60)
        )

    def spend_on_suspicious(self) -> bool:
        return self._spend(1, needed=1)

    def spend_on_unfamiliar(self) -> bool:
        """Only from a full bucket, so that suspicious audio comes first."""
        return self._spend(_UNFAMILIAR_COST, needed=self._capacity)

    def _spend(self, cost: float, needed: float) -> bool:
        held = self._state.escalation_tokens or 0.0
        if has_enough := held >= needed - _ROUNDING:
            self._state.escalation_tokens = max(0.0, held - cost)
        return has_enough
