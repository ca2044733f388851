"""Work that a clock starts: the skills of agent.toml, and the tasks and watches that people ask for."""
