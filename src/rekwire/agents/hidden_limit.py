"""Noticing a time limit that an environment enforces without announcing it."""

from rekwire.core.errors import RekwireError
from rekwire.core.saveable import Saveable

_PROOF = 3  # episodes cut at one length, and none longer


class HiddenLimit(Saveable):
    """While the horizon is only a default, a cut episode shows that it is not the user's."""

    _state = ("guessed", "_longest", "_cuts", "_uneven")

    def __init__(self) -> None:
        self.guessed = False  # nobody stated the horizon
        self._longest = self._cuts = 0
        self._uneven = False

    @property
    def in_doubt(self) -> bool:
        """Whether values for the default horizon would mislead."""
        return self.guessed and self._cuts > 0

    def see(self, length: int, cut: bool) -> bool:
        """Note an episode, and say whether `length` has now proved to be the limit."""
        if not self.guessed:
            return False
        self._uneven |= (length > self._longest and self._cuts > 0) or (
            cut and length < self._longest
        )
        self._longest, self._cuts = max(self._longest, length), self._cuts + cut
        return cut and self._cuts == _PROOF and not self._uneven

    def require_hope(self) -> None:
        """Raise unless more episodes may still settle the doubt."""
        if self._uneven or self._cuts >= _PROOF:
            raise RekwireError(
                f"A certificate needs the horizon: the environment states no time limit, yet cuts "
                f"episodes short (the longest had {self._longest} steps). Pass horizon or discount."
            )
