"""The KeeperHub tools: their arguments, their results, and what they tell the model to do next."""
