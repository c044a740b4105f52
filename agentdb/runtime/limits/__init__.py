"""What a run may do: the fence around its effects, and the guards on its spending."""
