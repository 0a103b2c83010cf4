"""The factored model: each variable of the next state depends on a few of the current one."""
