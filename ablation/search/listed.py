"""Takes a search's place where the configs are known beforehand."""

from collections.abc import Iterable

from ablation.spec.config import Config


class Listed:
    """Proposes each distinct config once, in order, whatever the results."""

    settings = None

    def __init__(self, configs: Iterable[Config]) -> None:
        self._left = {config.identity: config for config in configs}

    def propose(self, number: int) -> Config | None:
        return self._left.pop(next(iter(self._left))) if self._left else None

    def begin(self, number: int, config: Config) -> None:
        del self._left[config.identity]

    def recall(self, number: int, config: Config, merit: float, spread: float = 0) -> None:
        self.begin(number, config)

    def expect(self, config: Config, merit: float, spread: float) -> None:
        pass

    def tell(self, config: Config, merit: float | None, spread: float = 0) -> None:
        pass
