"""What each network of a study costs."""

from ablation.api.resuming import Earlier
from ablation.nn.cost import count_work
from ablation.nn.latency import describe_latency_setup, measure_latency
from ablation.spec.config import Network
from ablation.spec.shape import DataShape
from ablation.store.entries import StudyEntry
from ablation.store.record import Record


class Costs:
    def __init__(self, study: StudyEntry) -> None:
        self._study, self.shape = study, DataShape(**study.description["shape"])
        self._latencies: dict[Network, float] = {}  # one figure for a network, however it is trained

    def catch_up(self, record: Record, earlier: Earlier) -> None:
        """Learns the stored latencies. Those that are missing or from another setup are measured now."""
        description, setup = self._study.description, describe_latency_setup()
        if description.get("latency_setup") == setup:
            self._latencies |= {config.network: trial.latency for trial, config in earlier if trial.latency}
        for trial, config in earlier if self._study.cost == "latency" else ():
            if (latency := self.latency(config.network)) != trial.latency:
                record.amend(self._study, trial, latency=latency)
        if self._study.cost == "latency":
            description["latency_setup"] = setup
            record.save_study(self._study)

    def latency(self, network: Network) -> float | None:
        if self._study.cost == "latency" and network not in self._latencies:
            self._latencies[network] = measure_latency(network, self.shape)
        return self._latencies.get(network)

    def other_than_parameters(self, network: Network) -> float:
        is_latency = self._study.cost == "latency"
        return (is_latency and self.latency(network)) or count_work(network, self.shape).flops
