import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from optuna.distributions import FloatDistribution
from wandb.sdk.launch.sweeps.utils import create_sweep_command, create_sweep_command_args

from oric_lightning.cli.main import main
from oric_lightning.cli.multirun import TRIAL, shipped_sweeps, sweep_file
from oric_lightning.runtime.errors import InputError
from oric_lightning.sweeps.space import Space, read_space
from tests.sweeps.commands import RATE, figures, settings, train
from tests.sweeps.recorded import recorded_runs


def as_the_agent_would(path, folder):
    """The command, the variables and the values of one trial, made with the agent's own functions."""
    sweep = yaml.safe_load(path.read_text())
    values = {
        key: spec["values"][0] if "values" in spec else spec["min"]
        for key, spec in sweep["parameters"].items()
    }
    arguments = {key: {"value": value} for key, value in values.items()}
    macros = create_sweep_command_args({"args": arguments})
    macros |= {"env": ["/usr/bin/env"], "interpreter": [sys.executable], "program": [sweep["program"]]}
    command = []
    for word in create_sweep_command(sweep["command"]):
        command += macros[word[2:-1]] if word.startswith("${") else [word]
    (folder / "values.yaml").write_text(yaml.safe_dump({"wandb_version": 1, **arguments}))
    variables = {"SWEEP_ID": "sweep1", "RUN_ID": "trial1", "SWEEP_PARAM_PATH": str(folder / "values.yaml")}
    return command, {f"WANDB_{name}": value for name, value in variables.items()}, values


def assert_trial_was_logged(folder, path, values):
    (recorded,) = recorded_runs(folder)
    assert (recorded.run.run_id, recorded.run.sweep_id) == ("trial1", "sweep1")
    assert math.isfinite(recorded.history[-1][yaml.safe_load(path.read_text())["metric"]["name"]])
    losses = {
        key.partition("/")[0] for row in recorded.history for key in row if key.endswith("holdout/loss")
    }
    assert losses >= {"fold_0", "fold_1", "mean"}
    for key, value in values.items():
        used = recorded.config
        for part in key.split("."):
            used = used[part]
        assert used == value


@pytest.mark.parametrize("name", shipped_sweeps())
def test_each_shipped_file_trains_as_the_agent_would_run_it(name, live, tmp_path, monkeypatch):
    command, variables, values = as_the_agent_would(sweep_file(name), tmp_path)
    assert command[2:4] == ["-m", "oric_lightning"]
    assert {f"{key}={value}" for key, value in TRIAL.items()} <= set(command)
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    main([*command[4:], *live, f"run_dir={tmp_path}/run"])
    assert_trial_was_logged(tmp_path / "run", sweep_file(name), values)

    space = read_space(sweep_file(name))
    local = space.grid() if space.method == "grid" else space.propose([], 1)
    assert local[0].keys() == values.keys()


def test_a_copy_for_wandb_carries_the_users_data_and_runs_from_any_folder(saved, tmp_path):
    copy = tmp_path / "mine.yaml"
    arguments = [
        "sweep",
        "mlp_bayes",
        *saved,
        "estimator.schedule.epochs=1",
        "sweep.trials=5",
        "--wandb",
        str(copy),
    ]
    main(arguments)
    assert read_space(copy).trials == 5
    with pytest.raises(SystemExit, match="File exists"):
        main(arguments)

    command, variables, values = as_the_agent_would(copy, tmp_path)
    variables["PYTHONPATH"] = str(Path(__file__).parents[2])
    subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)
    assert_trial_was_logged(tmp_path / "runs", copy, values | {"estimator.schedule.epochs": 1})


@pytest.mark.parametrize("name", ["mlp_grid", "mlp_bayes"])
def test_each_trial_of_a_search_is_one_wandb_run_with_its_own_curves(name, saved, tmp_path):
    train(tmp_path, f"sweep={name}", "sweep.trials=2", *saved, "estimator.schedule.epochs=3")
    runs, curves = recorded_runs(tmp_path), []
    assert [recorded.run.display_name for recorded in runs] == [f"{tmp_path.name}/{n}" for n in "01"]
    for number, (recorded, trial) in enumerate(zip(runs, settings(tmp_path), strict=True)):
        assert recorded.config["estimator"]["schedule"]["learning_rate"] == float(trial[RATE])
        assert recorded.history[-1]["gain/area"] == figures(tmp_path / str(number))["area"]["routing"]
        for key in (f"{model}holdout/loss" for model in ("", "fold_0/", "fold_1/", "fold_2/", "mean/")):
            curves.append(tuple(row[key] for row in recorded.history if key in row))
    assert {len(curve) for curve in curves} == {3} and len(set(curves)) == len(curves)


def written(folder, text):
    (folder / "sweep.yaml").write_text(text)
    return folder / "sweep.yaml"


def test_values_become_overrides_that_hydra_reads(tmp_path):
    text = "method: grid\nparameters: {a: {values: [null, true, 1e-4, [1, 2]]}, "
    text += "b: {min: 1, max: 2}, c: {value: x}}"
    grid = read_space(written(tmp_path, text)).grid()
    assert [point["a"] for point in grid[::2]] == ["null", "true", "1e-4", "[1,2]"]
    assert grid[1] == {"a": "null", "b": "2", "c": "x"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("method: [", "cannot read"),
        ("method: grid", "parameters"),
        ("method: annealing\nparameters: {}", "annealing"),
        ("method: bayes\nparameters: {}", "run_cap"),
        ("method: grid\nmetric: {name: loss}\nparameters: {}", "gain/area"),
        ("method: grid\nparameters: {a: {parameters: {b: {value: 1}}}}", "dotted key"),
        ("method: grid\nparameters: {a: {min: 0, max: 1, distribution: log_uniform_values}}", "parameter a"),
        ("method: grid\nparameters: {a: {min: 0.1, max: 1}}", "range of a"),
        ("method: grid\nparameters: {a: {min: 1, max: 9999}, b: {min: 1, max: 9999}}", "limit"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_space(written(tmp_path, text)).grid()


def test_bayesian_search_closes_in_where_random_search_does_not():
    def late_distance(method):
        space, past = Space({"rate": FloatDistribution(1e-6, 1, log=True), "kind": ["a", "b"]}, method), []
        while len(past) < 36:
            proposed = space.propose(past, 2)
            past += [(point, -abs(math.log10(float(point["rate"])) + 2)) for point in proposed]
        return -sum(area for _, area in past[-16:]) / 16

    assert late_distance("bayes") < 0.6 * late_distance("random")
