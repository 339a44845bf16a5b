"""`overwrite=` in Python."""

from pathlib import Path

import pytest

from nusa import InputError
from nusa_experiments import compare


@pytest.mark.parametrize(("method", "name"), [("save", "m.safetensors"), ("export", "m.onnx")])
def test_a_model_replaces_a_users_file_only_with_overwrite(trees_model, method, name):
    write = getattr(trees_model, method)
    Path(name).write_text("mine")
    with pytest.raises(InputError, match="overwrite=True"):
        write(name)
    write(name, overwrite=True)
    assert Path(name).read_bytes() != b"mine"


def test_export_hints_at_the_name_of_the_false_alarm_rate(trees_model):
    with pytest.raises(InputError, match="Did you mean 'false_alarm_rate'"):
        trees_model.export("m.onnx", false_alarm=0.1)


def test_compare_replaces_edited_results_only_with_overwrite(features):
    options = {"methods": "pca", "known": [0, 1], "workers": 1, "out": "run"}
    compare(features, **options)
    path = Path("run/metrics.csv")
    written = path.read_text()
    path.write_text(written + "my note\n")
    with pytest.raises(InputError, match="overwrite=True"):
        compare(features, **options)
    compare(features, **options, overwrite=True)
    assert path.read_text() == written
