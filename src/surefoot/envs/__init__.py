"""The `BatchEnv` contract, the launcher for compiled simulators, and adapters for other libraries' envs."""
