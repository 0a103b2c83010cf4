"""Spare most runs of a simulator in a Monte Carlo study of how far a ball flies."""

import math

import numpy as np

import rekwire


@rekwire.surrogate(tolerance=0.5)  # metres
def distance(speed, angle, drag, wind):
    """Integrate the flight of a ball against quadratic drag."""
    x, y, step = 0.0, 0.0, 1e-3
    vx, vy = speed * math.cos(angle), speed * math.sin(angle)
    while y >= 0:
        resistance = drag * math.hypot(vx - wind, vy)
        vx -= step * resistance * (vx - wind)
        vy -= step * (resistance * vy + 9.81)
        x, y = x + step * vx, y + step * vy
    return x


throws = np.random.default_rng(0).uniform([20, 0.3, 0.005, -5], [40, 1.2, 0.02, 5], (3000, 4))
distances = np.array([distance(*throw) for throw in throws.tolist()])
print(f"{(distances > 60).mean():.1%} of throws pass 60 m.")
print(f"The simulator ran {distance.evaluations} times for {distance.calls} calls.")
print(f"{distance.misses} of {distance.checks} spot checks were off by more than 0.5 m.")
