"""Pure functions on tensors, which know no network and no env. Axes: T time, B flat batch."""
