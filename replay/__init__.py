"""Reading a log: state at a moment, history, explanations and usage."""
