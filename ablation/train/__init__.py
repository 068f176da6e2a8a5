"""One run, and many runs on one device. `job` and `ticket` import no torch."""
