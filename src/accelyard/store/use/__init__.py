"""Store who may open cards, who has them open, and when held cards were busy."""
