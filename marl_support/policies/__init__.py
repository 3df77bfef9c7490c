"""Whatever can answer for a role: LoRA adapters, scripts and API models."""
