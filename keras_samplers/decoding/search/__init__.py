"""The search algorithms, each as pure functions of a named state."""
