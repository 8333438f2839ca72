"""The places at which the guard looks into a foreign program. Each file installs its own, given a HookContext."""
