"""Draw mountain_car.png, the picture in the README."""

import dataclasses
from pathlib import Path

import gymnasium
from matplotlib.figure import Figure

import rekwire
from rekwire.experiments.reports import cuts, drawing, maps

env = gymnasium.make("MountainCar-v0")
agent = rekwire.auto_agent(env, seed=0)
cuts.LEVELS = 72
cut = dataclasses.replace(cuts.chart(agent), xlabel="position", ylabel="")
surveys = {}
for episodes in (1, 2, 10):
    rekwire.train(agent, env, episodes - agent.episodes)
    surveys[episodes] = cuts.survey(agent, cut)
key = maps.Key.of(agent, [surveys[10]], ["push left", "coast", "push right"])
earned = rekwire.evaluate(agent, env, 100, seed=0).mean


@drawing.styled
def draw() -> Figure:
    figure = Figure((11, 3.9))
    axes = figure.subplots(1, 4, sharey=True)
    figure.subplots_adjust(0.075, 0.3, 0.99, 0.9, wspace=0.07)
    for ax, (episodes, found) in zip(axes, surveys.items(), strict=False):
        maps.draw_map("value", cut, found, key, ax)
        ax.set_title(f"Value after {episodes} episode{'s' * (episodes > 1)}")
    for ax in axes[:2]:
        ax.child_axes[0].remove()
    maps.draw_map("policy", cut, surveys[10], key, axes[3])
    axes[3].set_title(f"Its policy earns {earned:.0f}")
    axes[0].set_ylabel("velocity")
    words = "Estimates on MountainCar-v0, default settings.\nGrey: no data says anything there yet."
    figure.text(0.075, 0.06, words, size=11.5)
    return figure


Path(__file__).with_suffix(".png").write_bytes(drawing.render(draw(), "png", dpi=130))
