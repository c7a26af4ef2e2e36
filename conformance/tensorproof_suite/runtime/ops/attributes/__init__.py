"""How an op is given its attributes and inputs: at once, or step by step."""
