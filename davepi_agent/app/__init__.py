"""Settings, agent.toml, wiring, start and stop, the Python API, logs and telemetry."""
