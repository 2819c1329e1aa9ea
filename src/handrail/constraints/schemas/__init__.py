"""JSON Schema, lowered to shapes that a grammar approximates and a walker enforces."""
