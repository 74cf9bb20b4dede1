"""Groups of flags that several commands share. Each group has a function `add`."""
